"""`patterns:`, and `process.line`, which they are mostly matched against."""

import pytest

from benchmarks.commands import script_span
from openbox_governance.authoring.written import Written
from openbox_governance.operations import views_of
from openbox_governance.policy import Action, PolicyError, load_policy
from openbox_governance.policy.loading import load_policy_text

RULE = "rules:\n  - {id: r, event: process, verdict: block, when: '%s'}\n"
MATCHES = RULE % "process.line.matches(patterns.bad)"


def reason(policy, **process):
    decision = policy.decide(Action("process", "Bash", {"process": process}))
    return None if decision.verdict == "allow" else decision.reason


def test_a_list_matches_if_any_item_does_and_an_items_flags_and_spaces_are_its_own():
    policy = load_policy_text("patterns:\n  bad: ['(?i)^GIT push', '^rm ', '\"é\\d']\n" + MATCHES)
    for program, *args in (["git", "push"], ["rm", "x"], ["echo", '"é1']):
        assert reason(policy, program=program, args=args) == 'Rule "r" blocks this.'
    for program, *args in (["git", "pull"], ["RM", "x"], ["rmdir", "x"]):
        assert reason(policy, program=program, args=args) is None
    assert "process.line is missing" in reason(policy, program="git")


def test_a_string_or_a_field_called_patterns_is_left_alone():
    rule = {"id": "r", "when": 'args.patterns.bad == "patterns.bad"', "verdict": "block"}
    policy = load_policy({"patterns": {"bad": "x"}, "rules": [rule]})
    assert policy.decide(Action("tool", "t", {"args": {"patterns": {"bad": "patterns.bad"}}})).verdict == "block"


@pytest.mark.parametrize(
    ("section", "line", "said"),
    [
        ("bad:\n    - a\n    - (b", 4, "unclosed group"),
        ("bad: []", 2, "empty list"),
        ("bad: [a, '']", 2, "must be text"),
        ("very-bad: a", 2, "letters, digits"),
        ("bade: a", 4, 'Did you mean "bade"'),
    ],
)
def test_a_mistake_is_refused_at_its_line(section, line, said):
    with pytest.raises(PolicyError, match=said) as raised:
        load_policy_text(f"patterns:\n  {section}\n{MATCHES}")
    assert raised.value.line == line


def test_a_rule_that_is_copied_or_compared_carries_its_patterns():
    first, second = (Written(f"patterns: {{bad: ^{name}}}\n{MATCHES}").rules["r"] for name in ("rm", "mv"))
    assert first != second
    assert reason(load_policy({"rules": [first]}), program="rm", args=[]) == 'Rule "r" blocks this.'


@pytest.mark.parametrize(
    ("script", "line"),
    [
        ("git commit -m 'Fix it'", "git commit -m Fix it"),
        ("git add src/*.py", "git add src/*.py"),
        ("git {push,origin}", "git push origin"),
        ("diff <(ls) a", "diff /dev/fd/63 a"),
        ("git $verb *.py", None),
        ("diff <(ls)$more", None),
    ],
)
def test_the_line_of_a_command(script, line):
    view = views_of(script_span(script, "/app", {}, has_disk=False))[-1][1]
    when = f'process.line == "{line}"' if line else "!has(process.line)"
    assert reason(load_policy_text(RULE % when), **view) == 'Rule "r" blocks this.'
