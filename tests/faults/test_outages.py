"""A real store that is locked, frozen or down, under an embedded engine and behind the server."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from openbox_governance import Governance
from openbox_governance.audit import Filter, list_runs, newest_run, run_tree, verify
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.errors import Blocked, NoVerdict
from openbox_governance.run.pending_call import Paused
from openbox_governance.store import StoreError, paused
from openbox_governance.store.database import Unavailable
from tests.serving import event, tool_start, until

CAP = {"id": "cap", "tool": "pay", "limit": {"sum": "args.amount", "max": 10}, "verdict": "block"}
ASK = {"id": "ask", "tool": "pay", "verdict": "require_approval"}


def policy(*rules):
    return {"version": 1, "rules": list(rules)}


@pytest.fixture(autouse=True)
def patient_close(brief_retries, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.sender.RETRY_AT_CLOSE_SECONDS", 30)
    monkeypatch.setattr("openbox_governance.transport.outbox.PATIENCE_SECONDS", 0.5)


@pytest.fixture
def stuck(request, store_address):
    """While it lasts, the store answers no write."""

    @contextlib.contextmanager
    def locked():
        with contextlib.closing(sqlite3.connect(store_address, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    return request.getfixturevalue("postgres").frozen if "://" in store_address else locked


async def pay(governance, amount=10, key=None):
    async with governance.activity("pay", {"amount": amount}, key=key) as call:
        call.result = "paid"


async def settled(governance):
    await asyncio.to_thread(until, lambda: not governance._kernel.outbox._backlog._by_run)


def calls_in(store):
    ids = [run.run_id for run in list_runs(store, Filter())][::-1]
    return [step for run_id in ids for step in run_tree(store, run_id).children if step.kind == "tool"]


def assert_whole(store):
    assert verify(store).ok
    assert not {run.status for run in list_runs(store, Filter())} & {"running", "paused"}


@contextlib.asynccontextmanager
async def loop_goes_on():
    """The work in the block must let another task run many times. One that blocks the loop lets it run a few."""
    turns = 0

    async def count():
        nonlocal turns
        while True:
            await asyncio.sleep(0.002)
            turns += 1

    counting = asyncio.create_task(count())
    try:
        yield
    finally:
        counting.cancel()
    assert turns > 25


@pytest.mark.only_on("postgresql", "a file cannot be down")
async def test_a_result_is_recorded_when_the_database_is_back(judged_by, store, postgres):
    async with Governance(**judged_by(policy())) as governance:
        async with governance.activity("pay") as call:
            await asyncio.to_thread(postgres.stop)
            call.result = "paid"
        await asyncio.to_thread(postgres.start)
    assert [(step.outcome, step.output) for step in calls_in(store)] == [("completed", "paid")]
    assert governance.dropped_events == 0
    assert_whole(store)


async def test_a_stuck_store_refuses_in_time_while_the_loop_goes_on(store_address, store, stuck):
    async with Governance(policy=policy(CAP), store=store_address, timeout_seconds=1) as governance:
        await pay(governance, 0)
        with stuck():
            async with loop_goes_on(), asyncio.timeout(8):
                refusals = await asyncio.gather(*(pay(governance) for _ in range(20)), return_exceptions=True)
        assert {type(refusal) for refusal in refusals} == {NoVerdict}
        await settled(governance)
        await pay(governance)  # none of them holds any of the cap
    assert sorted(step.outcome for step in calls_in(store)) == ["completed"] * 2 + ["not run"] * 20
    assert_whole(store)


async def test_a_gate_waits_for_a_store_that_comes_back_in_time(store_address, store, stuck):
    async with Governance(policy=policy(), store=store_address) as governance:
        with stuck():
            paying = asyncio.create_task(pay(governance))
            await asyncio.sleep(0.2)
            assert not paying.done()
        await paying
    assert [step.outcome for step in calls_in(store)] == ["completed"]


async def test_a_verdict_that_comes_too_late_runs_nothing_and_its_amount_is_given_back(store_address, store):
    async with Governance(policy=policy(CAP), store=store_address, timeout_seconds=1) as governance:
        transport, given_up = governance._kernel.outbox._transport, threading.Event()
        transport._is_local, evaluate = False, transport._engine.evaluate

        def slow(event, **options):
            verdict = evaluate(event, **options)
            assert event.kind != "tool" or given_up.wait(30)
            return verdict

        transport._engine.evaluate = slow
        with pytest.raises(NoVerdict, match="timeout_seconds"):
            await pay(governance)
        given_up.set()
        await settled(governance)
        await pay(governance)
        with pytest.raises(Blocked):
            await pay(governance, 1)
    late = calls_in(store)[0]
    assert (late.start.verdict, late.outcome) == ("allow", "not run")
    assert "given back" in late.end.caveats[0]


async def test_a_commit_that_was_kept_though_it_failed_is_not_made_twice(store_address, store):
    async with Governance(policy=policy(CAP), store=store_address) as governance:
        transport, failed = governance._kernel.outbox._transport, set()
        transport._is_local, evaluate = False, transport._engine.evaluate

        def loses_the_reply(event, **options):
            verdict = evaluate(event, **options)
            if event.key not in failed:
                failed.add(event.key)
                raise Unavailable("the connection was lost")
            return verdict

        transport._engine.evaluate = loses_the_reply
        await pay(governance)
    assert [(step.start.verdict, step.outcome) for step in calls_in(store)] == [("allow", "completed")]
    assert verify(store).records == 4


async def test_a_call_that_went_ahead_unchecked_counts_and_shows_what_the_rules_say(serving, store, monkeypatch):
    served = serving(policy(CAP, ASK | {"when": "args.amount == 7"}))
    async with Governance(**served.options, on_api_error="fail_open") as governance:
        await pay(governance, 1)
        with monkeypatch.context() as outage:
            outage.setattr("openbox_governance.engine.Engine.evaluate_all", _unavailable)
            await pay(governance, 7)
        await settled(governance)
        with pytest.raises(Blocked):
            await pay(governance, 3)
    unchecked = calls_in(store)[1]
    assert (unchecked.outcome, unchecked.start.shadow.rule_id) == ("completed", "ask")
    assert "unchecked" in unchecked.start.caveats[0]
    assert unchecked.start.answers == ()
    assert_whole(store)


def _unavailable(*_, **__):
    raise Unavailable("it is down")


async def test_a_silent_run_is_kept_alive_by_its_heartbeat(serving, store, monkeypatch, jump):
    monkeypatch.setattr("openbox_governance.transport.outbox.HEARTBEAT_SECONDS", 0.05)
    async with Governance(**serving(policy()).options) as governance, governance.run_scope():
        await pay(governance)
        await settled(governance)
        jump(7200)
        answers = governance._kernel.outbox._sender.answers
        await asyncio.to_thread(until, lambda: governance._kernel.outbox._sender.answers > answers + 1)
        assert close_abandoned(store, lease_seconds=3600) == 0
        await pay(governance)
    assert [step.kind for step in run_tree(store, newest_run(store)).children] == [
        "run_started",
        "tool",
        "tool",
        "run_ended",
    ]


async def pause(governance):
    scope = governance.run_scope(can_pause=True)
    async with scope as run:
        with pytest.raises(Paused):
            await pay(governance, key="call")
        scope.pause({})
    return run.run_id


async def test_a_resume_that_meets_a_stuck_store_can_be_made_again(store_address, store, stuck):
    options = {"policy": policy(ASK), "store": store_address, "timeout_seconds": 1, "on_approval": "pause"}
    async with Governance(**options) as governance:
        run_id = await pause(governance)
        governance.approvals.approve(governance.approvals.pending()[0].id, by="maria")
        with stuck():
            async with loop_goes_on():
                with pytest.raises(StoreError):
                    await governance.resume_scope(run_id, lambda _: None).open()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.1):
                        await governance.resume_scope(run_id, lambda _: None).open()
        async with governance.resume_scope(run_id, lambda _: None):
            await pay(governance, key="call")
    assert [step.outcome for step in calls_in(store)] == ["not run", "completed"]
    with store.read() as tx:
        assert paused.find(tx, run_id) is None
    assert_whole(store)


async def test_a_resume_that_is_cancelled_as_it_claims_lets_go_of_the_run(store_address, stuck):
    async with Governance(policy=policy(ASK), store=store_address, on_approval="pause") as governance:
        run_id = await pause(governance)
        with stuck(), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await governance.resume_scope(run_id, lambda _: None).open()
        async with governance.resume_scope(run_id, lambda _: None) as run:
            assert run.run_id == run_id


async def test_a_changed_policy_is_waited_for_off_the_loop(store_address, tmp_path):
    file = tmp_path / "openbox.yaml"
    file.write_text("version: 1")
    async with Governance(policy=file, store=store_address, hide_refused_tools=True) as governance:
        file.write_text("version: 1\nrules: [{id: never, tool: pay, verdict: block}]")
        async with loop_goes_on(), governance.model_call("hi"):
            assert governance.offered_tools(["pay", "look"]) == ["look"]


def test_an_output_that_was_handed_on_though_its_lost_verdict_refused_it_is_noted(serving):
    served = serving(policy({"id": "secret", "event": "tool_result", "tool": "pay", "verdict": "block"}))
    served.evaluate(tool_start("pay"))
    result = event("ActivityCompleted", activity_id="call", activity_type="pay", activity_output="paid")
    assert served.evaluate(result).json()["verdict"] == "block"
    for _ in range(2):
        served.evaluate(result | {"metadata": {"late": True, "unchecked": True}})
    call, note = run_tree(served.store, "run").children
    assert (call.end.verdict, "handed on unchecked" in note.start.reason) == ("block", True)
    assert verify(served.store).ok
