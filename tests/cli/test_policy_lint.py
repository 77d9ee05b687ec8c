import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance.cli.app import app
from openbox_governance.policy import PolicyError

FULL = (Path(__file__).parents[1] / "policy/full.yaml").read_text(encoding="utf-8")


def lint(text, *options):
    Path("p.yaml").write_text(text, encoding="utf-8")
    return CliRunner().invoke(app, ["policy", "lint", "p.yaml", *options], catch_exceptions=False)


@pytest.mark.parametrize(
    "text",
    [
        FULL,
        "default: block\nrules: [{id: a, tool: 'get*', verdict: allow}, {id: b, tool: 'get?', verdict: block}]",
        "default: block\nrules: [{id: a, verdict: allow}, {id: b, tool: x, verdict: block}]",
    ],
)
def test_a_sound_policy_passes(text):
    done = lint(text, "--strict", "--store", "none.db")
    assert (done.exit_code, done.stdout) == (0, "p.yaml is valid.\n")


@pytest.mark.parametrize(
    ("text", "level", "message"),
    [
        ("", "error", "it is empty"),
        ("rules: [{id: a, verdcit: block}]", "error", 'Did you mean "verdict"?'),
        ("tests: [{tool: a, spent: {a: 1}, expect: block}]", "error", "no rule has a limit"),
        ("version: 1", "warning", "has no rules"),
        ("rules: [{id: a, tool: get, verdict: block}, {id: b, tool: 'g*', verdict: halt}]", "warning", "never matter"),
        ("rules: [{id: a, verdict: allow}, {id: b, verdict: block}]", "warning", 'Narrow "b"'),
        ("rules: [{id: a, verdict: allow}]", "warning", "allowed already"),
        ("default: block\nrules: [{id: a, event: http, verdict: allow}]", "warning", "only tool calls"),
        ("default: block\nrules: [{id: a, limit: {max: 1}, verdict: allow}]", "warning", "caps nothing"),
        ('rules: [{id: a, when: \'"tool" == "x"\', verdict: block}]', "warning", "reads no variable"),
        ("tools: {a: {labels: [b]}}\ndefault: block", "note", 'label "b" is never used'),
        ("rules: [{id: a, after: private, verdict: block}]", "note", "is no label"),
        ("mode: shadow\ndefault: block", "note", "shadow mode"),
        ("rules: [{id: a, when: tool.matches(r'\\w'), verdict: block}]", "note", "only ASCII"),
    ],
)
def test_a_finding_has_its_level_line_and_exit_status(text, level, message):
    done = lint(text, "--json")
    [finding] = json.loads(done.stdout)
    assert (done.exit_code, finding["level"]) == (int(level != "note"), level)
    assert finding["message"].startswith(f"p.yaml:{finding['line']}: ") and message in finding["message"]
    strict = lint(text, "--strict")
    assert (strict.exit_code, strict.stdout) == (1, f"{level}: {finding['message']}\n")


def test_mistakes_in_several_rules_and_sections_are_listed_at_once_by_line():
    text = """budgets: {tokns: 5}
rules:
  - {id: a, verdcit: block}
  - {id: b, verdict: block}
  - {id: c, when: arg.amount > 1, verdict: block}
  - {id: b, verdict: halt}
default: blok
redact: [{find: emial, in: record}]
tests: [{tool: x, expect: block, rule: a}]
prizes: {}
"""
    assert [finding["line"] for finding in json.loads(lint(text, "--json").stdout)] == [1, 3, 5, 6, 7, 8, 10]


def test_a_missing_file_is_misuse_and_no_finding():
    with pytest.raises(PolicyError, match="no such policy file"):
        CliRunner().invoke(app, ["policy", "lint"], catch_exceptions=False)
