import asyncio

import pytest
from agent_rt import ToolRegistry

import openbox_governance as og
from openbox_governance.testing import call
from tests.agents import Tools, definition

PROOF = {"approval_expiration_time": "2999-01-01T00:00:00Z"}
PAST = {"approval_expiration_time": "2001-01-01T00:00:00Z"}


async def polled(core):
    async with asyncio.timeout(10):
        while not core.polls:
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("word", ["require_approval", "require-approval", "request_approval"])
async def test_an_approved_call_runs_once_and_is_polled_by_its_three_ids(gated, word):
    gated.core.on(tool="pay").approve(on_poll=3).reply({"action": word})
    polls_before_completion = []
    gated.core.on(tool="pay", event="ActivityCompleted").answer(
        lambda _: polls_before_completion.append(len(gated.core.polls))
    )
    await gated.run()
    (start,) = gated.core.find(tool="pay")
    assert gated.core.polls == [{key: start[key] for key in ("workflow_id", "run_id", "activity_id")}] * 3
    assert (gated.tools.ran, polls_before_completion) == (["pay"], [3])
    gated.core.assert_closed()


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"action": "block"}, og.ApprovalRejectedError),
        ({"action": "halt", **PROOF}, og.ApprovalRejectedError),
        ({"action": "halt", **PAST}, og.ApprovalExpiredError),
        ({"action": "require_approval", **PAST}, og.ApprovalExpiredError),
        ({"action": "allow"}, og.ApprovalRejectedError),
        ({"action": "allow", "approval_expiration_time": True}, og.ApprovalRejectedError),
        ({"action": "allow", "verdict": "block", **PROOF}, og.ApprovalRejectedError),
        ({"action": "allow", "approved_input": "amount 1", **PROOF}, og.ApprovalRejectedError),
        *[({"action": word, **PROOF}, og.ApprovalTimeoutError) for word in (None, "", "yes", True, "constrain")],
        ([], og.ApprovalTimeoutError),
        (b"<html>", og.ApprovalTimeoutError),
    ],
)
async def test_only_a_proven_yes_is_a_yes(gated, answer, error):
    gated.core.on(tool="pay").keep_pending()
    gated.core.on_poll().reply(answer)
    await gated.refused(error, approval_max_wait_seconds=0.05, on_api_error="fail_open")


async def test_a_wait_that_times_out_raises_under_tell_model(gated):
    gated.core.on(tool="pay").keep_pending()
    error = await gated.refused(og.ApprovalTimeoutError, approval_max_wait_seconds=0.05, on_tool_block="tell_model")
    assert error.max_wait_ms == 50


@pytest.mark.parametrize("fault", ["down", "hang"])
async def test_an_outage_while_polling_is_no_yes_under_fail_open(gated, fault):
    gated.core.on(tool="pay").approve(on_poll=1)
    getattr(gated.core.on_poll(), fault)()
    options = {"approval_max_wait_seconds": 0.05, "timeout_seconds": 1.5, "on_api_error": "fail_open"}
    await gated.refused(og.ApprovalTimeoutError, "last poll", **options)


async def test_the_wait_outlasts_an_outage(gated):
    gated.core.on(tool="pay").approve(on_poll=1)
    gated.core.on_poll(times=6).down()
    await gated.run()
    assert gated.tools.ran == ["pay"]


async def test_a_key_that_is_revoked_ends_the_wait(gated):
    gated.core.on(tool="pay").keep_pending()
    gated.core.on_poll().reply({}, 401)
    await gated.refused(og.OpenBoxAuthError)


async def test_refuse_never_polls(gated):
    gated.core.on(tool="pay").approve()
    await gated.refused(og.ApprovalRejectedError, 'on_approval is "refuse"', on_approval="refuse")
    assert gated.core.polls == []


async def test_a_signal_cannot_be_approved(gated):
    gated.core.on(event="SignalReceived").approve()
    await gated.refused(og.ApprovalRejectedError, "only an activity")


async def test_an_approval_does_not_lift_a_constraint(gated):
    gated.core.on(tool="pay").approve().reply({"verdict": "require_approval", "constraints": ["run_in_sandbox"]})
    await gated.refused(og.GovernanceBlockedError, "run_in_sandbox")


async def test_a_run_that_is_cancelled_while_it_waits_is_closed_as_cancelled(gated):
    gated.core.on(tool="pay").keep_pending()
    run = asyncio.create_task(gated.run())
    await polled(gated.core)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert gated.tools.calls == []
    assert gated.completion()["status"] == gated.core.events[-1]["status"] == "cancelled"
    gated.core.assert_closed()


async def test_each_answer_reaches_its_own_call(gated):
    gated.core.on(tool="pay").reject(on_poll=2)
    gated.core.on(tool="pay", where=lambda event: event["activity_input"][0] == {"amount": 2}).approve()
    await gated.run([[call("pay", amount=1), call("pay", amount=2)], "done"], on_tool_block="tell_model")
    assert gated.tools.calls == [("pay", {"amount": 2})]


@pytest.mark.parametrize("through", ["handler", "executor"])
@pytest.mark.parametrize(("work", "told"), [(0, "paid"), (30, "timeout")])
async def test_a_tools_timeout_counts_its_work_and_not_the_wait(gated, through, work, told):
    async def pay(*_):
        await asyncio.sleep(work)
        return "paid"

    class Executor:
        execute = pay

    gated.tools = Tools(registry=ToolRegistry())
    gated.tools.registry.register(definition("pay", timeout_seconds=0.2), handler=pay if through == "handler" else None)
    gated.core.on(tool="pay").approve(on_poll=2)
    await gated.run(executor=Executor() if through == "executor" else None, approval_poll_interval_seconds=0.4)
    assert told in gated.told
    assert len(gated.core.polls) == 2
    assert gated.completion().get("metadata") == ({"outcome": "outcome unknown"} if work else None)


async def test_an_approval_does_not_cover_arguments_that_changed_meanwhile(gated):
    recipients, sent = ["ann"], []

    @gated.governance().tool
    async def send(to):
        sent.append(to)

    gated.core.on(tool="send").approve(on_poll=1)
    gated.core.on_poll().answer(lambda _: recipients.append("eve") or {"action": "allow", **PROOF})
    with pytest.raises(og.GovernanceBlockedError, match="arguments changed"):
        await send(recipients)
    assert sent == []


async def test_a_sync_tool_waits_in_a_thread_and_is_refused_on_the_event_loop(gated):
    @gated.governance().tool
    def pay():
        return "paid"

    gated.core.on(tool="pay").approve()
    with pytest.raises(og.ApprovalRejectedError, match="block the event loop"):
        pay()
    assert gated.core.polls == []
    assert await asyncio.to_thread(pay) == "paid"
    gated.core.assert_closed()
