"""An agent's own policy on top of the base policy. Each file decides alone, and the stricter verdict stands.

Outside its own file, a rule of the agent's is known as `KEY_NAME/ID`. Accounts, grants and approvals go by that id, so
they never mix with those of the base or of another agent.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from .budgets import read_prices
from .conditions import Bindings, Undecidable
from .decisions import DEFAULT_EXPIRY_SECONDS, Action, Decision, Facts
from .errors import quote
from .policy import Policy
from .quorum import Quorum, merged
from .redaction.layers import both_redactors, placeholders_beyond
from .redaction.redactor import PLACEHOLDER
from .rules import STRICTNESS

_BLOCK = STRICTNESS["block"]
_AS_MASKED = "That is for the arguments as the tool would get them, after the masks of the agent's own file."
_ONLY_MASKED = "This client does not repeat it, and the agent's own file masks a part of it in the record."

OWN_COST = "own_cost"
"""A key in an action's values: the fields of `run` that differ at the agent's own prices. Conditions cannot read it."""
FROM_RECORD = "from_record"
"""Another such key: the variables that the client did not repeat, and that hold the record's masked copy."""


@dataclass(frozen=True, slots=True)
class Layer:
    """One file of a policy. `name` is the agent's key name, or "" for the base."""

    name: str
    policy: Policy

    def qualify(self, rule_id: str) -> str:
        return f"{self.name}/{rule_id}" if self.name else rule_id

    def qualified(self, decision: Decision) -> Decision:
        if not self.name:
            return decision
        return replace(
            decision,
            rule_id=decision.rule_id and self.qualify(decision.rule_id),
            shadow=decision.shadow and self.qualified(decision.shadow),
            charges=tuple(replace(charge, rule_id=self.qualify(charge.rule_id)) for charge in decision.charges),
            quorums=tuple(replace(quorum, rule_id=self.qualify(quorum.rule_id)) for quorum in decision.quorums),
        )

    def values(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """An action's values as this file sees them."""
        return {**values, "run": values["run"] | values[OWN_COST]} if self.name and OWN_COST in values else values

    def action(self, action: Action) -> Action:
        return replace(action, values=self.values(action.values))

    def facts(self, facts: Facts) -> Facts:
        return _OwnFacts(self, facts) if self.name else facts


@dataclass(frozen=True, slots=True)
class _OwnFacts:
    """The past as an agent's file sees it: with its own accounts, and its own idea of what vouches."""

    layer: Layer
    facts: Facts

    def used(self) -> Collection[str]:
        return self.facts.used()

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        return self.facts.spent(self.layer.qualify(rule_id), per, window_seconds)

    def stands(self, text: str, layer: str = "") -> bool:
        return self.facts.stands(text, self.layer.name)


@dataclass(frozen=True, slots=True)
class _MaskedFacts:
    """The past, for a call whose real arguments have been judged. A placeholder is nobody's value to vouch for."""

    facts: Facts

    def used(self) -> Collection[str]:
        return self.facts.used()

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        return self.facts.spent(rule_id, per, window_seconds)

    def stands(self, text: str, layer: str = "") -> bool:
        return PLACEHOLDER.search(text) is not None or self.facts.stands(text, layer)


class LayeredPolicy(Policy):
    """`text` is what the store keeps for the pair. For labels, prices and budgets, go through `layers_of`."""

    def __init__(self, text: str, base: Policy, name: str, own: Policy) -> None:
        self.base, self.own = Layer("", base), Layer(name, own)
        renamed = [replace(r, id=self.own.qualify(r.id), decision=self.own.qualified(r.decision)) for r in own.rules]
        super().__init__(
            text,
            default=base.default,
            shadow=base.shadow,
            tools=base.tools,
            rules=(*base.rules, *renamed),
            bounds=base.bounds,
            prices=read_prices(None),
            redactors=both_redactors(base.redactor, own.redactor),
            restores=base.restores.with_file(own.restores),
            examples=(),
            fold_repeats=base.fold_repeats and own.fold_repeats,
        )
        self.asks_about_tools = base.asks_about_tools or own.asks_about_tools
        self.needs_usage = base.needs_usage or own.needs_usage
        self._own_placeholder = placeholders_beyond(base.redactor("record"), own.redactor("record"))

    def decide(self, action: Action, facts: Facts | None = None) -> Decision:
        first = self._base_decision(self._without_own_masks(action), facts)
        second = self.own.policy.decide(self.own.action(action), facts and self.own.facts(facts))
        return stricter_of(first, self.own.qualified(second))

    def rule_against_earlier(self, action: Action, facts: Facts, *, was_answered: bool) -> str | None:
        for layer in (self.base, self.own):
            asked = layer.action(action), layer.facts(facts)
            if (rule_id := layer.policy.rule_against_earlier(*asked, was_answered=was_answered)) is not None:
                return layer.qualify(rule_id)
        return None

    def ways_through(self, tool: str) -> list[frozenset[str]]:
        own = [frozenset(map(self.own.qualify, way)) for way in self.own.policy.ways_through(tool)]
        return [first | second for first in self.base.policy.ways_through(tool) for second in own]

    def judges(self, event: str, tool: str | None) -> bool:
        return self.base.policy.judges(event, tool) or self.own.policy.judges(event, tool)

    def reads_history(self, event: str, tool: str | None) -> bool:
        return self.base.policy.reads_history(event, tool) or self.own.policy.reads_history(event, tool)

    def cost(self, model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        return self.base.policy.cost(model, input_tokens, output_tokens, cached_tokens)

    def _base_decision(self, action: Action, facts: Facts | None) -> Decision:
        """The agent's masks change what the tool gets, so the base must allow those arguments too."""
        base, redactor = self.base.policy, self.own.policy.redactor("tool_args")
        decision = base.decide(action, facts)
        if redactor is None or action.event != "tool" or not base.reads("args") or _rank(decision) >= _BLOCK:
            return decision
        if (args := redactor.mask(action.values["args"])) is action.values["args"]:
            return decision
        masked = base.decide(replace(action, values={**action.values, "args": args}), facts and _MaskedFacts(facts))
        both = stricter_of(decision, replace(masked, reason=f"{masked.reason} {_AS_MASKED}", charges=()))
        return replace(both, quorums=merged(both.quorums))

    def _without_own_masks(self, action: Action) -> Action:
        """A rule of the base must fail, and not just miss, if the agent's masks hide what it looks for."""
        values, is_masked = action.values, self._own_placeholder
        hidden = [name for name in values.get(FROM_RECORD, ()) if is_masked and is_masked(repr(values[name]))]
        if not hidden:
            return action
        kept = {name: value for name, value in values.items() if name not in hidden}
        return replace(action, values=kept, why_unknown=f"{action.why_unknown} {_ONLY_MASKED}".lstrip())


def layers_of(policy: Policy) -> tuple[Layer, ...]:
    """The base, and then the agent's own file if it has one."""
    return (policy.base, policy.own) if isinstance(policy, LayeredPolicy) else (Layer("", policy),)


def quorums_if_asked(policy: Policy, rule_ids: Collection[str], action: Action, facts: Facts) -> Iterator[Quorum]:
    """Whose yes these rules would need for the action, whether or not they ask about it at this moment."""
    for layer in layers_of(policy):
        for rule in layer.policy.rules:
            can_ask = rule.verdict == "require_approval" and not rule.shadow and rule.event == action.event
            if can_ask and (rule_id := layer.qualify(rule.id)) in rule_ids:
                names = frozenset(path[0] for path in rule.paths)
                with contextlib.suppress(Undecidable):
                    quorum = rule.quorum(Bindings(layer.values(action.values), names, layer.facts(facts).stands))
                    yield replace(quorum, rule_id=rule_id)


def stricter_of(base: Decision, own: Decision) -> Decision:
    """Among equals, the base's rule is the one that is named. Every rule that asks must still have its yes."""
    winner = max(base, own, key=_strictness)
    shadows = [each.shadow for each in (base, own) if each.shadow and _rank(each.shadow) > _rank(winner)]
    asking = [each for each in (base, own) if each.verdict == winner.verdict == "require_approval"]
    # Without this, an agent's file could keep a request of the base open for longer.
    expiries = [each.expires or DEFAULT_EXPIRY_SECONDS for each in asking]
    return replace(
        winner,
        shadow=max(shadows, key=_strictness, default=None),
        charges=base.charges + own.charges,
        quorums=tuple(quorum for each in asking for quorum in each.quorums),
        expires=min(expiries, default=None),
    )


def refuse_agents_ids(base: Policy, names: Iterable[str]) -> None:
    """Raise if a rule of the base could be taken for one of these agents' rules."""
    for name in names:
        if rule := next((rule for rule in base.rules if rule.id.startswith(f"{name}/")), None):
            raise rule.place.error(f"the id {quote(rule.id)} is kept for the policy of {quote(name)}. Choose another.")


def _rank(decision: Decision) -> int:
    return STRICTNESS[decision.verdict]


def _strictness(decision: Decision) -> tuple[int, bool]:
    return _rank(decision), decision.rule_id is not None
