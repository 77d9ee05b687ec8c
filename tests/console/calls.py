"""What the tests of the history, grants, overview, agents and policy share: a policy, and ways to fill a store."""

import pytest

from openbox_governance.approvals import Approvals
from tests.serving import tool_start

POLICY = {
    "redact": [{"find": ["email"], "in": ["record"]}],
    "groups": {"finance": ["maria", "omar", "li"]},
    "rules": [
        {"id": "ask", "tool": "refund", "verdict": "require_approval", "reason": "Refunds need a person."},
        {"id": "two", "tool": "pay", "verdict": "require_approval", "approvers": {"from": "finance", "count": 2}},
        {"id": "never", "tool": "wipe", "verdict": "block"},
        {"id": "trial", "tool": "export", "verdict": "block", "mode": "shadow"},
        {"id": "bad-prompt", "event": "prompt", "when": 'prompt.contains("attack")', "verdict": "halt"},
        {"id": "bad-result", "event": "tool_result", "tool": "fetch", "verdict": "halt"},
    ],
}
on_sqlite = pytest.mark.only_on("sqlite", "it is about the page")
# Ways to damage a record's body, as SQL.
DAMAGE = [
    "'{broken'",
    "CAST(x'7bff' AS TEXT)",
    """'{"by":[],"groups":1,"event":2,"policy":[],"shadow":{"verdict":[]}}'""",
]


def call(served, tool, args=None, run_id="run", activity_id="call", key="agent", **context):
    metadata = {"gates_again": "after_edit", "context": context}
    return served.evaluate(tool_start(tool, args, run_id, activity_id, metadata=metadata), key).json()["verdict"]


def ask(served, tool, args, run_id, key="agent", **context):
    """The id of the request that the call opens."""
    assert call(served, tool, args, run_id, key=key, **context) == "require_approval"
    return Approvals(served.store).pending()[-1].id


def damage(served, where, body=DAMAGE[0]):
    with served.store.write() as tx:
        assert tx.execute(f"UPDATE records SET body = {body} WHERE {where}").rowcount
