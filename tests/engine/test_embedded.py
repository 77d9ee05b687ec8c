import asyncio
import sqlite3
from contextlib import closing

import pytest

from openbox_governance import (
    ApprovalRejectedError,
    Governance,
    GovernanceAPIError,
    GovernanceBlockedError,
    GovernanceHaltError,
    OpenBoxError,
)
from openbox_governance.engine import LivePolicy
from openbox_governance.observe import ApprovalRequested, RunEnded
from openbox_governance.store import open_store, records
from tests.serving import WireEngine
from tests.waiting import pending

POLICY = {
    "rules": [
        {"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "block", "reason": "Too much."},
        {"id": "ask", "tool": "pay", "when": "args.amount > 10", "verdict": "require_approval"},
        {"id": "never", "tool": ["wipe", "llm_call"], "verdict": "halt"},
    ]
}


@pytest.fixture
def governed():
    with Governance(policy=POLICY, store="store.db", on_api_error="fail_open") as governance:
        paid = []

        @governance.tool
        async def pay(amount):
            paid.append(amount)

        yield governance, pay, paid


async def test_a_rule_decides_before_the_tool_runs(governed):
    _, pay, paid = governed
    await pay(5)
    with pytest.raises(GovernanceBlockedError) as refused:
        await pay(500)
    assert (refused.value.rule_id, refused.value.reason, refused.value.action) == ("big", "Too much.", "pay")
    assert paid == [5]


@pytest.mark.parametrize("name", ["wipe", "llm_call"])
def test_a_tool_is_judged_as_a_tool_whatever_its_name(governed, name):
    with pytest.raises(GovernanceHaltError), governed[0].activity(name, {"prompt": "hi"}):
        pytest.fail("the tool ran")


async def test_a_call_waits_for_its_approval_and_the_first_decision_wins(governed):
    governance, pay, paid = governed
    waiting = asyncio.ensure_future(pay(50))
    (request,) = await pending(governance)
    assert (request.tool, request.args, paid) == ("pay", {"amount": 50}, [])
    governance.approvals.approve(request.id, by="finance")
    with pytest.raises(OpenBoxError):
        governance.approvals.reject(request.id, by="support")
    await waiting
    assert paid == [50]


@pytest.mark.parametrize(("heard", "warnings"), [(RunEnded, 1), (ApprovalRequested, 0)])
async def test_a_wait_that_no_listener_hears_of_is_explained_once(governed, caplog, monkeypatch, heard, warnings):
    monkeypatch.setattr("openbox_governance.run.approval._SILENT_SECONDS", 0)
    governance, pay, _ = governed
    governance.subscribe(lambda event: None, [heard])
    for _ in range(2):
        waiting = asyncio.ensure_future(pay(50))
        governance.approvals.approve((await pending(governance))[0].id, by="finance")
        await waiting
    assert caplog.text.count("(rule 'ask'). Find it with `openbox-governance approvals list`") == warnings


async def test_a_rejected_call_does_not_run(governed):
    governance, pay, paid = governed
    waiting = asyncio.ensure_future(pay(50))
    governance.approvals.reject((await pending(governance))[0].id, by="finance", reason="Not today.")
    with pytest.raises(ApprovalRejectedError, match="Not today"):
        await waiting
    assert paid == []


def test_a_store_that_cannot_be_opened_raises_what_a_failing_one_does(tmp_path):
    with pytest.raises(GovernanceAPIError, match="is a directory"):
        Governance(policy=POLICY, store=tmp_path)


async def test_a_failing_store_is_no_outage_and_refuses_the_action(governed):
    _, pay, paid = governed
    with closing(sqlite3.connect("store.db")) as other:
        other.execute("DROP TABLE records")
    with pytest.raises(GovernanceAPIError, match=r"store\.db"):
        await pay(1)
    assert paid == []


def test_a_refused_calls_row_that_two_resumers_close_is_closed_once():
    with open_store(":memory:") as store:
        engine = WireEngine(LivePolicy(POLICY), store)
        ids = {"workflow_id": "w", "run_id": "r", "activity_id": "a", "activity_type": "pay"}
        engine.evaluate(ids | {"event_type": "ActivityStarted", "activity_input": [{"amount": 50}]})
        for _ in range(2):
            engine.evaluate(
                ids | {"event_type": "ActivityCompleted", "status": "failed", "metadata": {"outcome": "not run"}}
            )
        with store.read() as tx:
            assert [record.kind for record in records.of_run(tx, "r")].count("tool_result") == 1
