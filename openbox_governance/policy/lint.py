"""Finds the parts of a policy that load, but are unlikely to do what their author meant."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from .agent_names import trusted_agent_names
from .conditions import Bindings, Undecidable
from .conditions.patterns import MISSED_WORDS
from .errors import Location, PolicyError, did_you_mean, quote
from .loading import load_policy
from .policy import Policy
from .rules import STRICTNESS, Rule


@dataclass(frozen=True, slots=True)
class Finding:
    """An "error" stops the policy from loading, a "warning" is a part that cannot work, and a "note" may be meant."""

    level: str
    line: int | None
    message: str


def lint(path: str | os.PathLike[str]) -> list[Finding]:
    """Raises `PolicyError` only if there is no file to judge."""
    try:
        policy = load_policy(path)
    except PolicyError as fault:
        if not os.path.isfile(path):
            raise
        return [Finding("error", each.line, str(each)) for each in (fault, *fault.others)]
    found = [*_idle_file(policy, os.fspath(path)), *_idle_rules(policy), *_loose_names(policy), *_remarks(policy)]
    found += [("note", place, message) for place, message in trusted_agent_names(policy)]
    found += [*_unreachable_approvers(policy), *_loose_restores(policy)]
    found.sort(key=lambda item: item[1].line)
    return [Finding(level, place.line, f"{place}: {message}") for level, place, message in found]


_Found = Iterator[tuple[str, Location, str]]


def _idle_file(policy: Policy, file: str) -> _Found:
    bounded = policy.bounds.context or policy.bounds.budgets
    if not (policy.rules or bounded or policy.redactor("record") or policy.default != "allow"):
        yield "warning", Location(file, 1), 'the policy has no rules, so it allows everything. Add "rules".'
    if policy.shadow:
        yield "note", Location(file, 1), 'the policy is in shadow mode. Remove "mode" to enforce it.'


def _idle_rules(policy: Policy) -> _Found:
    certain = [rule for rule in policy.rules if not (rule.when or rule.after or rule.limit or rule.shadow)]
    for rule in policy.rules:
        name = f"rule {quote(rule.id)}"
        if winner := next((other for other in certain if _outranks(policy, other, rule)), None):
            why = f"rule {quote(winner.id)} always gives {winner.verdict} there, and the strictest rule wins"
            yield "warning", rule.place, f"{name} can never matter: {why}. Narrow {quote(winner.id)}."
        elif rule.verdict == "allow" and rule.limit:
            why = "a limit matches only once it is passed"
            yield "warning", rule.place, f'{name} caps nothing: {why}. Use "verdict: block".'
        elif rule.verdict == "allow" and rule.event != "tool":
            why = f'"default" covers only tool calls, so every {rule.event} event is allowed already'
            yield "warning", rule.place, f"{name} can never matter: {why}. Block the opposite."
        elif rule.verdict == "allow" and policy.default == "allow":
            yield "warning", rule.place, f'{name} allows what is allowed already. Set "default: block", or remove it.'
        elif rule.when and not rule.when.variables:
            yield "warning", rule.place, f'"when" of {name} reads no variable, so it never changes. Check its quotes.'


def _unreachable_approvers(policy: Policy) -> _Found:
    for rule in policy.rules:
        if (approvers := rule.approvers) is None or not approvers.groups or approvers.empty_groups:
            continue
        name, needed = f"rule {quote(rule.id)}", approvers.count
        people = {person for names in approvers.groups.values() for person in names}
        excluding = approvers.excluding
        if excluding is not None and not excluding.variables:
            with contextlib.suppress(Undecidable):
                people = set(rule.quorum(Bindings({}, frozenset(), None)).members)
        has = f"it needs {needed} from {' or '.join(approvers.groups)}, where {len(people)} may approve"
        if len(people) < needed:
            yield "warning", rule.place, f'nobody could satisfy {name}: {has}. Add people under "groups".'
        elif len(people) == needed and excluding is not None and excluding.variables:
            yield "note", rule.place, f'nobody could satisfy {name} when "not" names one of its approvers: {has}.'


def _loose_restores(policy: Policy) -> _Found:
    restores, tools = policy.restores, policy.tools
    for entry in restores.entries:
        if entry.keep > restores.keep:
            why = "a session's values go together, after the shortest time that any entry gives"
            yield (
                "warning",
                entry.place,
                f'these values go sooner than meant: {why}. Give each the same "keep".',
            )
    named = [*tools.declared, *(pattern for rule in policy.rules for pattern in rule.tools)]
    known = tools.all_labels | {pattern.text for pattern in named}
    for pattern in restores.tools:
        name = f'"restore" names {quote(pattern.text)}'
        if pattern.text == "*":
            yield "note", pattern.place, f"{name}, so the model can send the values through any tool. Name fewer."
        elif pattern.text in known or pattern.is_glob or any(each.matches(pattern.text) for each in named):
            continue
        elif hint := did_you_mean(pattern.text, known, 0.85):
            yield "warning", pattern.place, f"{name}, which is no label and no tool of this policy. {hint}"
    for target in restores.targets:
        for argument in sorted(name for name in target.args if "." in name):
            why = "only whole arguments can be named, with all that is inside them"
            yield "warning", target.place, f'{quote(argument)} in "restore" is read as one argument\'s name: {why}.'


def _remarks(policy: Policy) -> _Found:
    """What was noticed in each expression as it was loaded."""
    for rule in policy.rules:
        limit = {"sum": rule.limit.sum, "per": rule.limit.per} if rule.limit else {}
        excluding = rule.approvers.excluding if rule.approvers else None
        for key, expression in {"when": rule.when, **limit, "not": excluding}.items():
            for remark, level in expression.remarks.items() if expression else ():
                yield level, rule.place, f'"{key}" of rule {quote(rule.id)} {remark}'


def silent_misses(policy: Policy) -> list[str]:
    """Warnings about rules that miss ordinary text. Nothing else would reveal that, so they are given at load."""
    return [f"{place}: {message}" for _, place, message in _remarks(policy) if MISSED_WORDS in message]


def _outranks(policy: Policy, other: Rule, rule: Rule) -> bool:
    """Whether `other`, which has no condition, is stricter wherever `rule` applies."""
    if other.event != rule.event or STRICTNESS[other.verdict] <= STRICTNESS[rule.verdict]:
        return False
    texts = {pattern.text for pattern in other.tools}
    if not texts or "*" in texts:
        return True
    return bool(rule.tools) and all(
        pattern.text in texts
        or (
            not pattern.is_glob
            and pattern.text not in policy.tools.all_labels
            and policy.tools.selects(other.tools, pattern.text)
        )
        for pattern in rule.tools
    )


def _loose_names(policy: Policy) -> _Found:
    tools = policy.tools
    used = {pattern.text for rule in policy.rules for pattern in (*rule.tools, *rule.after)}
    used |= {pattern.text for pattern in policy.restores.tools}
    if policy.vouches:
        used.add("trusted")
    first = {label.text: label for labels in reversed([*tools.declared.values()]) for label in labels}
    for text, label in first.items():
        if text not in used:
            yield "note", label.place, f'the label {quote(text)} is never used. Name it in a rule\'s "tool" or "after".'
    named = {pattern.text for rule in policy.rules for pattern in rule.tools} | tools.all_labels
    for pattern in (pattern for rule in policy.rules for pattern in rule.after):
        if not (pattern.is_glob or pattern.text in named or any(key.matches(pattern.text) for key in tools.declared)):
            advice = 'Declare it under "tools", as a tool or as a label.'
            yield "note", pattern.place, f"{quote(pattern.text)} is no label, so it is read as a tool's name. {advice}"
