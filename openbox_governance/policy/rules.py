"""Loaded rules, and how they decide an action."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from .conditions import Bindings, Condition, Undecidable
from .decisions import Action, Decision, Facts
from .errors import Place, did_you_mean, quote
from .redaction import Redactor

VERDICTS = ("allow", "require_approval", "block", "halt")
"""From the mildest to the strictest."""

_ALWAYS = frozenset({"agent", "context", "prompt"})
VARIABLES = {
    "tool": _ALWAYS | {"tool", "args"},
    **{kind: _ALWAYS | {"tool", kind} for kind in ("http", "db", "file", "process")},
}
"""What a condition sees, for each event that rules can judge."""

DEFAULT_ID = "default"
_STRICTNESS = {verdict: rank for rank, verdict in enumerate(VERDICTS)}
_DOES = {
    "allow": "allows this",
    "require_approval": "requires approval for this",
    "block": "blocks this",
    "halt": "halts the run",
}


_ALLOWED = Decision("allow", None, "No rule matches.")


@dataclass(frozen=True, slots=True)
class ToolPattern:
    text: str
    place: Place

    def matches(self, tool: str) -> bool:
        return tool == self.text or (any(c in self.text for c in "*?[") and fnmatchcase(tool, self.text))


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    place: Place
    event: str
    tools: tuple[ToolPattern, ...]
    when: Condition | None
    verdict: str
    reason: str | None

    def covers(self, event: str, tool: str | None) -> bool:
        if event != self.event:
            return False
        return not self.tools or (tool is not None and any(p.matches(tool) for p in self.tools))

    def decision(self, failure: Undecidable | None) -> Decision:
        if failure:
            return Decision("block", self.id, f"Rule {quote(self.id)} cannot be evaluated: {failure}.")
        return Decision(self.verdict, self.id, self.reason or f"Rule {quote(self.id)} {_DOES[self.verdict]}.")


class Policy:
    """A checked policy. It never changes, so any thread may use it."""

    def __init__(self, text: str, default: str, rules: Iterable[Rule]) -> None:
        self.text = text
        self.digest = hashlib.sha256(text.encode()).hexdigest()
        self._rules = sorted(rules, key=lambda rule: rule.id)
        self._default = _ALLOWED
        if default != "allow":
            self._default = Decision(default, DEFAULT_ID, f"No rule matches, and the default is {default}.")
        # Bounded, because a model can make up tool names.
        self._candidates = lru_cache(maxsize=1024)(self._select)

    def decide(self, action: Action, facts: Facts | None = None) -> Decision:
        """The strictest matching rule wins; among equals, the first by id."""
        rules, variables = self._candidates(action.event, action.tool)
        bindings = Bindings(action.values, variables)
        winner, winner_failure, strictest = None, None, -1
        for rule in rules:
            if strictest >= _STRICTNESS["block"] and strictest >= _STRICTNESS[rule.verdict]:
                continue  # Neither a match nor a failure of this rule could win.
            failure = None
            try:
                if rule.when is not None and not rule.when.holds(bindings):
                    continue
            except Undecidable as error:
                failure = error
            strictness = _STRICTNESS["block" if failure else rule.verdict]
            if strictness > strictest:
                winner, winner_failure, strictest = rule, failure, strictness
        if winner is not None:
            return winner.decision(winner_failure)
        return self._default if action.event == "tool" else _ALLOWED

    needs_usage = False

    def judges(self, event: str, tool: str | None) -> bool:
        return bool(self._candidates(event, tool)[0])

    def reads(self, variable: str) -> bool:
        return any(rule.when and variable in rule.when.variables for rule in self._rules)

    def redactor(self, place: str) -> Redactor | None:
        return None

    def cost(self, model: str, input_tokens: int, output_tokens: int) -> float | None:
        return None

    def unknown_tools(self, names: Iterable[str]) -> list[str]:
        """A warning for each name or glob in a rule that matches none of the agent's tools."""
        known = set(names)
        return [
            f"{pattern.place}: rule {quote(rule.id)} names {quote(pattern.text)}, which matches none of "
            f"the agent's tools. {did_you_mean(pattern.text, known)}".rstrip()
            for rule in sorted(self._rules, key=lambda rule: rule.place.line)
            for pattern in rule.tools
            if pattern.text not in known and not any(map(pattern.matches, known))
        ]

    def _select(self, event: str, tool: str | None) -> tuple[tuple[Rule, ...], frozenset[str]]:
        rules = tuple(rule for rule in self._rules if rule.covers(event, tool))
        return rules, frozenset(name for rule in rules if rule.when for name in rule.when.variables)
