"""The policy file's sections, put together and checked against each other."""

import os
from collections.abc import Collection, Mapping
from itertools import islice

from . import redaction
from .approvers import read_groups
from .budgets import read_bounds, read_prices
from .document import Node, parse_document
from .errors import Mistakes, did_you_mean, quote
from .examples import read_examples
from .named_patterns import Patterns, read_named_patterns
from .policy import Policy
from .quorum import Groups
from .redaction.reading import read_restores
from .redaction.restores import Restores
from .rules import MODES, VERDICTS, Rule, read_rule
from .scalars import flag
from .source import read_source
from .tools import Tools, read_tools

POLICY_KEYS = (
    *("version", "mode", "default", "tools", "groups", "patterns", "rules"),
    *("require_context", "budgets", "prices", "redact", "fold_repeats", "tests"),
)
# Looking for a near name is quadratic, so a huge policy gets it for its first names only.
_MAX_COMPARISONS = 200_000
_MAX_MISTAKES = 50


def load_policy(source: str | os.PathLike[str] | Mapping[str, object]) -> Policy:
    """Load a policy from a file or a mapping, or raise `PolicyError` at its first mistake."""
    name, text = read_source(source)
    return load_policy_text(text, name)


def load_policy_text(text: str, name: str = "<recorded policy>") -> Policy:
    root, mistakes = parse_document(name, text), Mistakes()
    mistakes.found += islice(root.strays("the policy", POLICY_KEYS), _MAX_MISTAKES)
    fields = {key: node for key, (_, node) in root.entries("the policy").items()}

    def choice(key: str, known: Collection[str], usual: str) -> str:
        return (mistakes.noting(fields[key].choice, f'"{key}"', known) if key in fields else None) or usual

    choice("version", ("1",), "1")
    mode, default = choice("mode", MODES, "enforce"), choice("default", VERDICTS, "allow")
    fold_repeats = "fold_repeats" in fields and bool(mistakes.noting(flag, fields["fold_repeats"], '"fold_repeats"'))
    tools = mistakes.noting(read_tools, fields.get("tools"))
    groups = mistakes.noting(read_groups, fields.get("groups"))
    patterns = mistakes.noting(read_named_patterns, fields.get("patterns"))
    rules = None
    # A group or a pattern that was not read would make the rules that name it look wrong.
    if groups is not None and patterns is not None:
        rules = mistakes.noting(_rules, fields.get("rules"), mode, groups, patterns, mistakes)
    examples = None
    # These two check names against the rules, so a rule that was not read would make sound names look wrong.
    if tools is not None and rules is not None and not mistakes.found:
        mistakes.noting(_refuse_misspelt_names, rules.values(), tools)
        examples = mistakes.noting(read_examples, fields.get("tests"), rules)
    bounds = mistakes.noting(read_bounds, fields.get("require_context"), fields.get("budgets"))
    prices = mistakes.noting(read_prices, fields.get("prices"))
    redactors = mistakes.noting(redaction.read_redaction, fields["redact"]) if "redact" in fields else None
    restores = mistakes.noting(read_restores, fields["redact"], redactors) if redactors else None
    if mistakes.found or tools is None or rules is None or bounds is None or prices is None:
        raise mistakes.first()
    return Policy(
        text,
        default=default,
        shadow=mode == "shadow",
        tools=tools,
        rules=rules.values(),
        bounds=bounds,
        prices=prices,
        redactors=redactors or {},
        restores=Restores.of_file(restores or (), tools, redactors or {}),
        examples=examples or (),
        fold_repeats=fold_repeats,
    )


def _rules(section: Node | None, mode: str, groups: Groups, patterns: Patterns, mistakes: Mistakes) -> dict[str, Rule]:
    rules: dict[str, Rule] = {}
    for node in section.items('"rules"') if section else ():
        if len(mistakes.found) >= _MAX_MISTAKES:
            break
        rule = mistakes.noting(read_rule, node, mode, groups, patterns)
        if rule is not None and (earlier := rules.setdefault(rule.id, rule)) is not rule:
            used = f"the id {quote(rule.id)} is already used on line {earlier.place.line}"
            mistakes.found.append(node.place.error(f"{used}. Give each rule its own."))
    return rules


def _refuse_misspelt_names(rules: Collection[Rule], tools: Tools) -> None:
    """A policy need not list every tool, so an unknown name is a mistake only when it is close to a known one."""
    labels = tools.all_labels
    declared = labels | {pattern.text for pattern in tools.declared}
    named = declared | {pattern.text for rule in rules for pattern in rule.tools}
    doubts = [(rule, "after", pattern) for rule in rules for pattern in rule.after if pattern.text not in named]
    doubts += [(rule, "tool", pattern) for rule in rules for pattern in rule.tools if pattern.text not in declared]
    for rule, key, pattern in islice(doubts, _MAX_COMPARISONS // (len(named) + 1)):
        if pattern.is_glob:
            continue
        if key == "after":
            hint = did_you_mean(pattern.text, labels, 0.7) or did_you_mean(pattern.text, named, 0.85)
        else:
            hint = did_you_mean(pattern.text, labels, 0.85)
        if hint:
            raise pattern.place.error(
                f'"{key}" of rule {quote(rule.id)} names {quote(pattern.text)}, which is no label or declared tool. '
                f'{hint} If it is a tool, declare it under "tools" as {quote(pattern.text)}: {{}}.'
            )
