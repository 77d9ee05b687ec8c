import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from openbox_governance.audit import verify

POLICY = {
    "rules": [
        {"id": "never", "tool": "wipe", "when": "args.amount == 500", "verdict": "block"},
        {"id": "ask", "tool": ["refund", "close"], "verdict": "require_approval"},
    ],
    "redact": [{"find": ["email"], "in": ["prompt"]}],
}


@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_the_published_sdk_is_allowed_blocked_redacted_and_approved(serving):
    served = serving(POLICY)
    command = [sys.executable, Path(__file__).with_name("langchain_sdk_agent.py")]
    settings = os.environ | {"URL": served.url, "KEY": served.key["agent"]}
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE) as agent:
        try:
            for tool, decision in (("refund", "approve"), ("close", "reject")):
                request = served.waiting()
                assert (request["tool"], request["args"]) == (tool, {"amount": 500})
                served.post(f"/api/v1/approvals/{request['id']}/{decision}")
            seen = json.loads(agent.communicate(timeout=60)[0])
        finally:
            agent.kill()
    assert {name: (each["ran"], each["error"]) for name, each in seen.items()} == {
        "lookup": ([500], None),
        "wipe": ([], "GovernanceBlockedError"),
        "refund": ([500], None),
        "close": ([], "ApprovalRejectedError"),
    }
    assert seen["lookup"]["prompts"] == ["I am <EMAIL_ADDRESS>"] * 2
    assert verify(served.store).ok
