import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance.cli.app import app

FULL = (Path(__file__).parents[1] / "policy/full.yaml").read_text(encoding="utf-8")


def run(text, *options):
    Path("p.yaml").write_text(text, encoding="utf-8")
    return CliRunner().invoke(app, ["policy", "test", "p.yaml", *options], catch_exceptions=False)


def test_tests_that_hold_pass():
    done = run(FULL)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (0, "8 passed, 0 failed.")


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("max: 200", "max: 210", "expected block, got allow"),
        ("rule: big-refund", "rule: no-leak", 'expected rule "no-leak", got require_approval from "big-refund"'),
        ("shadow: block", "shadow: halt", 'expected halt in shadow, got block from "known-hosts"'),
    ],
)
def test_a_test_that_fails_says_what_was_decided(old, new, fault):
    done = run(FULL.replace(old, new), "--json")
    [failed] = [result for result in json.loads(done.stdout) if not result["passed"]]
    assert done.exit_code == 1 and failed["fault"].startswith(fault)
    assert f"FAIL p.yaml:{failed['line']}: {failed['name']}: {fault}" in run(FULL.replace(old, new)).stdout


def test_a_verdict_that_is_given_only_in_shadow_is_explained():
    done = run("mode: shadow\nrules: [{id: a, verdict: block}]\ntests: [{tool: t, expect: block}]")
    assert done.exit_code == 1 and 'only in shadow, from "a". Write "expect: allow" and "shadow: block"' in done.stdout


def test_values_keep_the_type_that_they_were_written_with():
    rule = """{id: a, event: tool_result, when: 'result == [1, 1.5, true, null, "1", "no", "007"]', verdict: halt}"""
    test = '{name: "\\e[2J", event: tool_result, tool: t, result: [1, 1.5, true, null, "1", no, 007], expect: halt}'
    assert run(f"rules: [{rule}]\ntests: [{test}]").stdout == "ok   \\x1b[2J\n1 passed, 0 failed.\n"


def test_a_policy_without_tests_does_not_pass():
    done = run("default: block")
    assert done.exit_code == 1 and "has no tests" in done.stderr
