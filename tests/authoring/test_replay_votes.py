"""Replaying calls that took several votes."""

from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter
from openbox_governance.authoring.replay import replay
from openbox_governance.engine import LivePolicy
from tests.serving import WireEngine, tool_start


def test_a_call_that_two_people_approved_counts_against_a_limit(store):
    two = {"id": "two", "when": "args.amount > 50", "verdict": "require_approval", "approvers": {"count": 2}}
    cap = {"id": "cap", "limit": {"sum": "args.amount", "max": 100}, "verdict": "block"}
    policy = LivePolicy({"rules": [two, cap]})
    engine, desk = WireEngine(policy, store), Approvals(store)
    engine.evaluate(tool_start("pay", {"amount": 90}))
    (request,) = desk.pending()
    for person in ("maria", "omar"):
        desk.approve(request.id, by=person)
    engine.poll("run", "call")
    assert engine.evaluate(tool_start("pay", {"amount": 20}, activity_id="next"))["verdict"] == "block"
    assert [outcome.verdict for outcome in replay(policy.loaded, store, Filter()) if outcome.differs] == []
