"""A loaded policy, and how it decides an action."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from .budgets import TOKENS_UNKNOWN, UNCOUNTED, UNPRICED, Bounds, Prices
from .conditions import Bindings, Undecidable
from .decisions import NO_HISTORY, STARTS, Action, Charge, Decision, Facts
from .errors import did_you_mean, quote
from .examples import Example
from .quorum import Quorum
from .redaction import Redactor
from .redaction.placeholders import BUILT_IN_LABELS, gets_placeholder, has_placeholder
from .redaction.restores import Restores
from .rules import DEFAULT_ID, STRICTNESS, Rule
from .tools import Tools

_ALLOWED = Decision("allow", None, "No rule matches.")
_BLOCK = STRICTNESS["block"]
_USAGE = {("run",), ("run", "tokens"), ("run", "cost_usd"), ("run", "unpriced_calls")}
_NO_MODEL = (
    "it reads the model, and this call does not say which model will answer. "
    "Give the model a name, or pass model= to model_call"
)


class Policy:
    """A checked policy. It never changes, so any thread may use it."""

    def __init__(
        self,
        text: str,
        *,
        default: str,
        shadow: bool,
        tools: Tools,
        rules: Iterable[Rule],
        bounds: Bounds,
        prices: Prices,
        redactors: Mapping[str, Redactor],
        restores: Restores,
        examples: tuple[Example, ...],
        fold_repeats: bool = False,
    ) -> None:
        self.text, self.fold_repeats = text, fold_repeats
        self.digest = hashlib.sha256(text.encode()).hexdigest()
        self.default, self.shadow, self.tools, self.bounds, self.examples = default, shadow, tools, bounds, examples
        # By id, which is also the order in which limits must take their locks.
        self.rules = tuple(sorted(rules, key=lambda rule: rule.id))
        self.events = frozenset(rule.event for rule in self.rules)
        self.prompt_rule_ids = frozenset(rule.id for rule in self.rules if rule.event == "prompt")
        self.prices, self._redactors, self.restores = prices, redactors, restores
        masked = redactors["record"].kinds if "record" in redactors else ()
        self._mask_labels = BUILT_IN_LABELS.union(kind.label for kind in masked)
        self._default = _ALLOWED
        if default != "allow":
            self._default = Decision(default, DEFAULT_ID, f"No rule matches, and the default is {default}.")
        self._bounded = STARTS if bounds.context or bounds.budgets else frozenset()
        paths = {path for rule in self.rules for path in rule.paths}
        self._read = frozenset(path[0] for path in paths)
        self.vouches = any(rule.when is not None and rule.when.vouches for rule in self.rules)
        self.needs_usage = bool(paths & _USAGE or bounds.budgets.keys() & {"tokens", "cost_usd"})
        self.judges_earlier_prompts = any(rule.judges_earlier_prompt(False) for rule in self.rules)
        self.asks_about_tools = default == "require_approval" or any(
            rule.verdict == "require_approval" and rule.event == "tool" for rule in self.rules
        )
        self.asks_about_prompts = any(
            rule.verdict == "require_approval" and rule.judges_earlier_prompt(False) for rule in self.rules
        )
        # Bounded, because a model can make up tool names.
        self._candidates = lru_cache(maxsize=1024)(self._select)

    def decide(self, action: Action, facts: Facts | None = None) -> Decision:
        """The strictest matching rule wins; among equals, the first by id. Without `facts`, nothing came before."""
        rules, variables = self._candidates(action.event, action.tool)
        if action.is_rewritten:
            rules = tuple(rule for rule in rules if rule.limit is None or ("prompt",) in rule.paths)
        return self._decide(action, facts, rules, variables)

    def rule_against_earlier(self, action: Action, facts: Facts, *, was_answered: bool) -> str | None:
        """The id of a rule that refuses this earlier prompt of a chat, if there is one."""
        rules, variables = self._candidates(action.event, None)
        chosen = [rule for rule in rules if rule.judges_earlier_prompt(was_answered)]
        decision = self._decide(action, facts, chosen, variables) if chosen else _ALLOWED
        return None if decision.verdict == "allow" else decision.rule_id

    def _has_placeholder(self, action: Action, value: object) -> bool:
        if action.event != "tool" or (masks := self.redactor("tool_args")) is None:
            return has_placeholder(self._mask_labels, value)
        return gets_placeholder(self._mask_labels, masks, self.restores.in_argument(action.tool or "", None), value)

    def _decide(
        self, action: Action, facts: Facts | None, rules: Iterable[Rule], variables: frozenset[str]
    ) -> Decision:
        stands = (facts or NO_HISTORY).stands if self.vouches else None
        bindings = Bindings(action.values, variables, stands, partial(self._has_placeholder, action))
        refusal = self.bounds.refusal(action) if action.event in self._bounded else None
        winner, shadow = (None, refusal) if self.shadow else (refusal, None)
        strictest = STRICTNESS[winner.verdict] if winner else -1
        charges: list[Charge] = []
        asking: list[tuple[Rule, Quorum]] = []
        used: Collection[str] | None = None
        has_gaps = self.needs_usage or "model" in variables
        for rule in rules:
            if strictest >= _BLOCK and strictest >= STRICTNESS[rule.verdict]:
                continue  # Neither a match nor a failure of this rule could win.
            if rule.after:
                used = (facts or NO_HISTORY).used() if used is None else used
                if not any(self.tools.selects(rule.after, tool) for tool in used):
                    continue
            try:
                if has_gaps:
                    _require_known(rule, action.values)
                if rule.when is not None and not rule.when.holds(bindings):
                    continue
                if rule.limit is not None:
                    charges.append(rule.limit.charge(rule.id, bindings, action.times))
                    if not rule.limit.is_passed_by(charges[-1], facts or NO_HISTORY):
                        continue
                found = rule.decision
                if found.verdict == "require_approval":
                    asking.append((rule, rule.quorum(bindings)))
            except Undecidable as cause:
                found = rule.failure(cause, action.why_unknown)
            if rule.shadow:
                shadow = _stricter(shadow, found)
                continue
            if STRICTNESS[found.verdict] > strictest:
                winner, strictest = found, STRICTNESS[found.verdict]
        default = self._default if action.event == "tool" else _ALLOWED
        if self.shadow and winner is None:
            winner, shadow = _ALLOWED, shadow or default
        decision = winner or default
        if shadow or charges or decision.verdict == "require_approval":
            return _completed(decision, shadow, charges, asking)
        return decision

    def ways_through(self, tool: str) -> list[frozenset[str]]:
        """For each way that a call of this tool might pass, the rules whose approval it would need.

        It holds whatever the arguments and the history are. An empty list means that every call is refused.
        """
        return _ways_through(self._candidates("tool", tool)[0], "allow" if self.shadow else self.default)

    def judges(self, event: str, tool: str | None) -> bool:
        return bool(self._candidates(event, tool)[0])

    def reads_history(self, event: str, tool: str | None) -> bool:
        return any(rule.reads_history for rule in self._candidates(event, tool)[0])

    def reads(self, variable: str) -> bool:
        return variable in self._read

    def labels(self, tool: str) -> frozenset[str]:
        return self.tools.labels(tool)

    def redactor(self, place: str) -> Redactor | None:
        return self._redactors.get(place)

    def cost(self, model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        return self.prices.cost(model, input_tokens, output_tokens, cached_tokens)

    def unknown_tools(self, names: Iterable[str]) -> list[str]:
        """A warning for each name or glob that matches none of the agent's tools."""
        known, labels = set(names), self.tools.all_labels
        named = [('"tools"', pattern) for pattern in self.tools.declared] + [
            (f"rule {quote(rule.id)}", pattern)
            for rule in self.rules
            for pattern in (*rule.tools, *rule.after)
            if pattern.text not in labels
        ]
        named += [('"restore"', pattern) for pattern in self.restores.tools if pattern.text not in labels]
        return [
            f"{pattern.place}: {where} names {quote(pattern.text)}, which matches none of "
            f"the agent's tools. {did_you_mean(pattern.text, known | labels)}".rstrip()
            for where, pattern in sorted(named, key=lambda item: item[1].place.line)
            if pattern.text not in known and not any(map(pattern.matches, known))
        ]

    def _select(self, event: str, tool: str | None) -> tuple[tuple[Rule, ...], frozenset[str]]:
        rules = tuple(
            rule
            for rule in self.rules
            if rule.event == event and (not rule.tools or (tool is not None and self.tools.selects(rule.tools, tool)))
        )
        return rules, frozenset(path[0] for rule in rules for path in rule.paths)


def _require_known(rule: Rule, values: Mapping[str, Any]) -> None:
    """Raise if the rule would take something unknown for zero, or for empty text."""
    if ("model",) in rule.paths and values.get("model", "") is None:
        raise Undecidable(_NO_MODEL)
    trusts_tokens = ("run", "tokens") in rule.paths and ("run", "unpriced_calls") not in rule.paths
    if trusts_tokens and values.get(TOKENS_UNKNOWN):
        raise Undecidable(UNCOUNTED)
    if rule.trusts_cost and values.get("run", {}).get("unpriced_calls"):
        raise Undecidable(UNCOUNTED if values.get(TOKENS_UNKNOWN) else UNPRICED)


def _stricter(first: Decision | None, second: Decision) -> Decision:
    return first if first and STRICTNESS[first.verdict] >= STRICTNESS[second.verdict] else second


def _completed(
    decision: Decision, shadow: Decision | None, charges: list[Charge], asking: list[tuple[Rule, Quorum]]
) -> Decision:
    if shadow and STRICTNESS[shadow.verdict] <= STRICTNESS[decision.verdict]:
        shadow = None
    if STRICTNESS[decision.verdict] >= _BLOCK:
        return replace(decision, shadow=shadow)
    quorums = tuple(quorum for rule, quorum in asking if not rule.shadow)
    if not quorums and decision.verdict == "require_approval":
        quorums = (Quorum(str(decision.rule_id), decision.reason),)
    expires = min((rule.expires for rule, _ in asking if rule.expires and not rule.shadow), default=None)
    return replace(decision, shadow=shadow, charges=tuple(charges), expires=expires, quorums=quorums)


def _ways_through(rules: Iterable[Rule], default: str) -> list[frozenset[str]]:
    enforced = [rule for rule in rules if not rule.shadow]
    certain = [rule for rule in enforced if rule.when is None and rule.limit is None and not rule.after]
    if any(rule.verdict in ("block", "halt") for rule in certain):
        return []
    if asking := frozenset(rule.id for rule in certain if rule.verdict == "require_approval"):
        return [asking]
    verdicts = {rule.id: rule.verdict for rule in enforced} | {DEFAULT_ID: default}
    if "allow" in verdicts.values():
        return [frozenset()]
    return [frozenset({name}) for name, verdict in verdicts.items() if verdict == "require_approval"]
