"""A policy as its author wrote it, so that its rules can be compared, copied and tried one at a time."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..policy import Decision, Policy, load_policy
from ..policy.budgets import Bounds, read_bounds, read_prices
from ..policy.document import Node, parse_document
from ..policy.rules import Rule
from ..store import Store, policies, records

Fields = dict[str, Any]


class Written:
    """`fields` holds lists, mappings and text: a scalar stays text until the loader reads it."""

    def __init__(self, text: str) -> None:
        self.fields: Fields = _plain(parse_document("a policy", text))
        self.policy = load_policy({key: value for key, value in self.fields.items() if key != "tests"})
        self.loaded = {rule.id: rule for rule in self.policy.rules if not rule.shadow}
        """By id, the rules that are in force."""
        written = {rule["id"].strip(): rule for rule in self.fields.get("rules", ())}
        self.rules = {key: _standalone(rule, self.loaded[key]) for key, rule in written.items() if key in self.loaded}
        self._alone: dict[str, Policy] = {}

    def alone(self, rule_id: str) -> Policy:
        """One rule as a policy: `require_approval` when it matches, `block` when it fails, and else `allow`."""
        if rule_id not in self._alone:
            rule = replace(self.loaded[rule_id], decision=Decision("require_approval", rule_id, ""))
            self._alone[rule_id] = self._with([rule], "allow", False, read_bounds(None, None))
        return self._alone[rule_id]

    def without(self, rule_ids: frozenset[str]) -> Policy:
        rules = [rule for rule in self.loaded.values() if rule.id not in rule_ids]
        return self._with(rules, self.policy.default, self.policy.shadow, self.policy.bounds)

    def _with(self, rules: Iterable[Rule], default: str, shadow: bool, bounds: Bounds) -> Policy:
        tools, prices = self.policy.tools, read_prices(None)
        return Policy(
            "",
            default=default,
            shadow=shadow,
            tools=tools,
            rules=rules,
            bounds=bounds,
            prices=prices,
            # For the labels that `has_placeholder` looks for.
            redactors={"record": record} if (record := self.policy.redactor("record")) else {},
            restores=self.policy.restores,
            examples=(),
        )


def _standalone(fields: Fields, rule: Rule) -> Fields:
    """With the file's named patterns written out, so that the rule can be compared, or copied to another file."""
    limit, excluding = rule.limit, rule.approvers.excluding if rule.approvers else None
    sources = {"when": rule.when, "sum": limit and limit.sum, "per": limit and limit.per, "not": excluding}

    def filled(part: Fields) -> Fields:
        return part | {key: each.source for key, each in sources.items() if each and "patterns" in part.get(key, "")}

    return filled(fields) | {key: filled(fields[key]) for key in ("limit", "approvers") if key in fields}


def kept_policy(store: Store, digest: str) -> Written:
    """Of a layered policy, the base: an agent's own labels and prices must not find their way into a draft."""
    with store.read() as tx:
        layers = policies.layers_of(tx, digest)
        text = records.policy_text(tx, layers.base if layers else digest)
    return Written(text or "version: 1")


def trigger(rule: Fields) -> Fields:
    """The keys that say when a rule matches."""
    return {key: rule[key] for key in ("event", "tool", "when", "after", "limit") if key in rule}


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, (_, child) in node.value.items()}
    return [_plain(child) for child in node.value] if isinstance(node.value, list) else node.value
