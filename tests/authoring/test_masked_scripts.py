"""A placeholder in a recorded script is not the script's own syntax."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from openbox_governance import OpenBoxError
from openbox_governance.observe import ApprovalRequested
from tests.authoring.recording import MASKS, command

SCRIPTS = ["echo kim@example.com", "echo kim@example.com /etc/hosts", "echo kim@example.com a > out", "echo a > out"]
RULES = [
    {"event": "file", "when": '!file.path.endsWith("/out")', "verdict": "block"},
    {"event": "file", "verdict": "block"},
    {"event": "file", "limit": {"max": 2}, "verdict": "block"},
    {"event": "process", "when": '!(process.program in ["sh", "echo"])', "verdict": "block"},
    {"event": "process", "when": "!has(process.program)", "verdict": "block"},
    {"event": "process", "when": 'process.program == "echo"', "verdict": "require_approval"},
]


def run_all(governance, scripts):
    def grant(event):
        if isinstance(event, ApprovalRequested):
            governance.approvals.approve(governance.approvals.pending()[0].id, by="ann", grant="rule", duration=60)

    governance.subscribe(grant)
    for script in scripts:
        with suppress(OpenBoxError), governance.activity("terminal"):
            subprocess.run(script, shell=True, capture_output=True)


def replayed(store_address, rule):
    Path("new.yaml").write_text(json.dumps({"rules": [{"id": "r", **rule}], **MASKS}))
    calls = command("policy", "replay", "new.yaml", "--store", store_address, "--json").json()["calls"]
    return [row["verdict"] for row in calls]


@pytest.mark.parametrize("rule", RULES)
def test_an_unchanged_policy_changes_nothing(record, store_address, rule):
    with record(rules=[{"id": "r", **rule}], **MASKS) as governance:
        run_all(governance, SCRIPTS)
    assert replayed(store_address, rule) == []


def test_a_new_rule_is_undecidable_only_for_the_masked_scripts(record, store_address):
    with record(**MASKS) as governance:
        run_all(governance, SCRIPTS)
    assert replayed(store_address, RULES[1]) == ["undecidable"] * 3 + ["block"]


def test_a_draft_learns_no_path_from_a_placeholder(record, store_address):
    with record(**MASKS) as governance:
        run_all(governance, SCRIPTS[1:])
    assert command("policy", "learn", "-o", "draft.yaml", "--store", store_address).status == 0
    draft = Path("draft.yaml").read_text()
    assert "/etc/" not in draft
    assert "left open" in draft
