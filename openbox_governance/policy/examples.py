"""The `tests:` section: actions, each with the verdict that its author expects."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..protocol.values import texts_in
from .budgets import BUDGETS, CONTEXT_ID
from .decisions import FIELDS, VARIABLES, Action, Decision
from .document import Node
from .errors import Location, quote, way_out
from .rules import DEFAULT_ID, VERDICTS, Rule
from .scalars import data, number
from .tools import read_patterns
from .wording import stands_in

_VALUES = sorted(frozenset().union(*VARIABLES.values()))
TEST_KEYS = ("name", "event", *_VALUES, "after", "trusted", "spent", "expect", "rule", "shadow")
_TEXTS = ("agent", "identity", "model", "prompt", "reply", "tool")


@dataclass(frozen=True, slots=True)
class Example:
    """One test. It is also the `Facts` that its action is judged with."""

    name: str
    place: Location
    action: Action
    earlier: frozenset[str]
    # The prompt, and what trusted tools have returned.
    vouching: tuple[str, ...]
    amounts: Mapping[str, Decimal]
    expect: str
    rule: str | None
    shadow: str | None

    def used(self) -> Collection[str]:
        return self.earlier

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        return self.amounts.get(rule_id, Decimal(0))

    def stands(self, text: str, layer: str = "") -> bool:
        return any(stands_in(text, source) for source in self.vouching)

    def fault(self, decision: Decision) -> str | None:
        """How the decision differs from what is expected, if it does."""
        would = decision.shadow or decision
        # In shadow mode every verdict is allow, and the rule of interest is the one that would have acted.
        named = would if self.shadow else decision
        if decision.verdict != self.expect == would.verdict:
            advice = f'Write "expect: {decision.verdict}" and "shadow: {would.verdict}", or remove "mode"'
            return f"expected {self.expect}, got it only in shadow, from {quote(str(would.rule_id))}. {advice}."
        if decision.verdict != self.expect:
            return f"expected {self.expect}, got {_told(decision)}"
        if self.shadow not in (None, would.verdict):
            return f"expected {self.shadow} in shadow, got {_told(would)}"
        if self.rule is not None and self.rule != (named.rule_id or DEFAULT_ID):
            return f"expected rule {quote(self.rule)}, got {_told(named)}"
        return None


def read_examples(node: Node | None, rules: Mapping[str, Rule]) -> tuple[Example, ...]:
    ids = {*rules, DEFAULT_ID, CONTEXT_ID, *(f"budgets.{name}" for name in BUDGETS)}
    limits = {rule.id for rule in rules.values() if rule.limit}
    items = node.items('"tests"') if node else []
    return tuple(_example(item, item.peek("name") or f"#{n}", ids, limits) for n, item in enumerate(items, 1))


def _example(node: Node, name: str, ids: Collection[str], limits: Collection[str]) -> Example:
    what = f"test {quote(name)}"
    fields = node.fields(what, TEST_KEYS)
    node.require(what, expect="block")
    of = {key: f'"{key}" of {what}' for key in fields}
    event = fields["event"].choice(of["event"], VARIABLES) if "event" in fields else "tool"
    if event in ("tool", "tool_result"):
        node.require(what, tool="issue_refund")
    values: dict[str, Any] = dict.fromkeys(_TEXTS, "") | {"args": {}, "context": {}}
    values = {key: value for key, value in values.items() if key in VARIABLES[event]}
    for key in (key for key in _VALUES if key in fields):
        if key not in VARIABLES[event]:
            raise fields[key].place.error(f'{what} is about a {event}, which has no "{key}". Set "event" to match.')
        values[key] = _value(key, fields[key], of[key])
    values["run"] = dict.fromkeys(FIELDS["run"], 0) | values.get("run", {})
    rule = fields["rule"].text(of["rule"]) if "rule" in fields else None
    if rule is not None and rule not in ids:
        raise fields["rule"].place.error(f"{what} expects {quote(rule)}, which is no rule. {way_out(rule, ids)}")
    earlier = read_patterns(fields["after"], of["after"]) if "after" in fields and fields["after"].value != [] else ()
    return Example(
        name=fields["name"].text(of["name"]) if "name" in fields else name,
        place=node.place,
        action=Action(event, values.get("tool"), values),
        earlier=frozenset(tool.text for tool in earlier),
        vouching=(values["prompt"], *(texts_in(data(fields["trusted"])) if "trusted" in fields else ())),
        amounts=_amounts(fields["spent"], of["spent"], limits) if "spent" in fields else {},
        expect=fields["expect"].choice(of["expect"], VERDICTS),
        rule=rule,
        shadow=fields["shadow"].choice(of["shadow"], VERDICTS) if "shadow" in fields else None,
    )


def _value(key: str, node: Node, what: str) -> object:
    if key in _TEXTS:
        return node.value if isinstance(node.value, str) else node.text(what)
    if key == "run":
        given = {name: number(item, f'"{name}" in {what}') for name, item in node.fields(what, FIELDS[key]).items()}
        return {name: int(value) if value == int(value) else float(value) for name, value in given.items()}
    if key in FIELDS:
        node.fields(what, FIELDS[key])
    elif key != "result":
        node.entries(what)
    return data(node)


def _amounts(node: Node, what: str, limits: Collection[str]) -> dict[str, Decimal]:
    if not limits:
        raise node.place.error(f'{what} has no use, because no rule has a limit. Remove "spent".')
    return {rule_id: number(item, what) for rule_id, item in node.fields(what, limits).items()}


def _told(decision: Decision) -> str:
    by = f" from {quote(decision.rule_id)}" if decision.rule_id else ""
    return f"{decision.verdict}{by}: {decision.reason}"
