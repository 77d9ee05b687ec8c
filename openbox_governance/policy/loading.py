"""The schema of the policy file: which keys exist, and what each becomes."""

import os
from collections.abc import Mapping
from typing import Any

from .conditions import Condition, InvalidCondition
from .document import Node, parse_document
from .errors import quote
from .rules import DEFAULT_ID, VARIABLES, VERDICTS, Policy, Rule, ToolPattern
from .source import read_source

_POLICY_KEYS = ("version", "default", "rules")
_RULE_KEYS = ("id", "event", "tool", "when", "verdict", "reason")


def load_policy(source: str | os.PathLike[str] | Mapping[str, Any]) -> Policy:
    """Load a policy from a file or a mapping, or raise `PolicyError` at its first mistake."""
    name, text = read_source(source)
    fields = parse_document(name, text).fields("the policy", _POLICY_KEYS)
    if "version" in fields:
        fields["version"].choice('"version"', ("1",))
    default = fields["default"].choice('"default"', VERDICTS) if "default" in fields else "allow"
    rules: dict[str, Rule] = {}
    for node in fields["rules"].items('"rules"') if "rules" in fields else ():
        rule = _rule(node)
        if rule.id in rules:
            raise node.place.error(
                f"the id {quote(rule.id)} is already used on line {rules[rule.id].place.line}. Give each rule its own."
            )
        rules[rule.id] = rule
    return Policy(text, default, rules.values())


def _rule(node: Node) -> Rule:
    name = node.peek("id")
    what = f"rule {quote(name)}" if name else "this rule"
    fields = node.fields(what, _RULE_KEYS)
    for key, example in (("id", "big-refund"), ("verdict", "block")):
        if key not in fields:
            raise node.place.error(f'{what} needs the key "{key}", such as "{key}: {example}".')
    rule_id = fields["id"].text(f'"id" of {what}')
    if rule_id == DEFAULT_ID:
        raise fields["id"].place.error(f'the id "{DEFAULT_ID}" is kept for the default. Choose another.')
    event = fields["event"].choice(f'"event" of {what}', VARIABLES) if "event" in fields else "tool"
    return Rule(
        id=rule_id,
        place=node.place,
        event=event,
        tools=_patterns(fields["tool"], f'"tool" of {what}') if "tool" in fields else (),
        when=_condition(fields["when"], f'"when" of {what}', event) if "when" in fields else None,
        verdict=fields["verdict"].choice(f'"verdict" of {what}', VERDICTS),
        reason=fields["reason"].text(f'"reason" of {what}') if "reason" in fields else None,
    )


def _patterns(node: Node, what: str) -> tuple[ToolPattern, ...]:
    patterns = tuple(ToolPattern(item.text(what), item.place) for item in node.one_or_more(what))
    for pattern in patterns:
        # Read as one name, "a, b" would match nothing and so forbid nothing.
        if "," in pattern.text:
            raise pattern.place.error(f"{what} holds a comma. Write several tools as a list: [a, b].")
    return patterns


def _condition(node: Node, what: str, event: str) -> Condition:
    try:
        return Condition(node.text(what), VARIABLES[event])
    except InvalidCondition as error:
        raise node.place.error(f"{what} {error}") from None
