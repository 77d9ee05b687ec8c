"""What an approver sees of a process, and what their grant for the call covers."""

import subprocess
import warnings
from pathlib import Path

import pytest

from openbox_governance import Governance
from openbox_governance.observe import ApprovalRequested
from openbox_governance.operations import spans


class Approver:
    """Says yes to each request, with a grant for its call."""

    def __init__(self, governance):
        self._governance, self.requests, self.warnings = governance, [], []
        governance.subscribe(self._answer)

    def _answer(self, event):
        if isinstance(event, ApprovalRequested):
            [request] = self._governance.approvals.pending()
            self.requests.append(request)
            with warnings.catch_warnings(record=True) as self.warnings:
                warnings.simplefilter("always")
                self._governance.approvals.approve(request.id, by="ann", grant="call", duration=60)

    def run(self, *words, **options):
        with self._governance.activity("terminal"):
            subprocess.run(words, text=True, capture_output=True, **{"input": "", **options})


@pytest.fixture
def approver(isolated):
    rule = {"id": "ask", "event": "process", "verdict": "require_approval"}
    with Governance(policy={"rules": [rule]}, store=":memory:", approval_max_wait_seconds=10) as governance:
        yield Approver(governance)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["bash"], "script from its standard input"),
        (["sh", "-c", "$COMMAND"], "name or a script is only known"),
        (["sh", "build.sh"], "script file"),
        (["sh", "-c", 'echo "$TARGET"'], "An argument is only known"),
        (["sh", "-c", "echo > $HOME/nowhere/out"], "path of a redirection"),
        (["xargs", "echo"], "An argument is only known"),
    ],
)
def test_no_grant_covers_work_with_an_unknown_part(approver, words, why):
    approver.run(*words)
    approver.run(*words)
    first, second = approver.requests
    assert why in " ".join(first.args["unknown"])
    assert first.args["process"][0] == {"program": words[0], "args": words[1:]}
    assert "The grant for this call does not apply" in second.reason
    assert "will not cover the call" in str(approver.warnings[0].message)


@pytest.mark.parametrize("words", [["touch", "x"], ["sh", "-c", "touch x"], ["sh", "-c", "touch x *.py"]])
def test_a_grant_covers_a_command_only_in_the_directory_that_was_shown(approver, words):
    for folder in ("tmp", "tmp", "prod"):
        Path(folder).mkdir(exist_ok=True)
        approver.run(*words, cwd=folder)
    assert [request.args["cwd"] for request in approver.requests] == [str(Path(f).resolve()) for f in ("tmp", "prod")]
    assert not approver.warnings


def test_a_request_without_a_directory_can_be_approved_but_not_granted(approver, monkeypatch):
    monkeypatch.setattr(spans, "_surroundings", lambda *_: {})  # as earlier releases send it
    approver.run("touch", "x")
    assert Path("x").exists()
    approver.run("touch", "x")
    assert "(cwd) cannot be shown in full" in approver.requests[1].reason
