"""The second gate of an approved call, which the engine holds whatever its client sends."""

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.engine import LivePolicy
from tests.serving import WireEngine, tool_start

POLICY = {"rules": [{"id": "ask", "tool": ["pay", "refund"], "verdict": "require_approval"}]}


@pytest.fixture
def resume(store):
    """`pay(amount=50)` is approved. This gives the verdict on a new start that claims its approval."""
    engine, desk = WireEngine(LivePolicy(POLICY), store), Approvals(store)
    engine.evaluate(tool_start("pay", {"amount": 50}, activity_id="asked", metadata={"gates_again": "always"}))
    desk.approve(desk.pending()[0].id, by="finance")

    def resume(activity_id, tool="pay", amount=50):
        start = tool_start(tool, {"amount": amount}, activity_id=activity_id, metadata={"resumes": "asked"})
        return engine.evaluate(start)["verdict"]

    return resume


def test_an_approval_is_honoured_once(resume):
    assert [resume("first"), resume("second")] == ["allow", "block"]


@pytest.mark.parametrize("change", [{"amount": 900}, {"tool": "refund"}], ids=str)
def test_an_approval_covers_no_other_call_and_is_lost_to_the_attempt(resume, change):
    assert [resume("changed", **change), resume("original")] == ["require_approval", "block"]
