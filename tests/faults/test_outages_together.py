"""An outage together with another feature: `fail_open`, approvals, sub-agents, chats, cancellation and large values."""

import asyncio
import contextlib
import gc
import random
import threading
import tracemalloc

import pytest

from openbox_governance import Governance, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, list_runs
from openbox_governance.engine import Engine
from openbox_governance.errors import Blocked, Halted, NoVerdict, Refusal
from openbox_governance.run.conversation import WITHHELD, EarlierTurns, History
from openbox_governance.run.pending_call import Paused
from openbox_governance.run.reply import Reply
from openbox_governance.store import StoreError
from openbox_governance.store.database import Unavailable
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, text_of, user
from tests.faults.test_outages import ASK, CAP, assert_whole, calls_in, pay, policy, settled
from tests.serving import until

pytestmark = pytest.mark.only_on("sqlite", "these are about the SDK")


@pytest.fixture(autouse=True)
def quick_attempts(brief_retries, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)
    monkeypatch.setattr("openbox_governance.transport.sender.RETRY_AT_CLOSE_SECONDS", 30)
    monkeypatch.setattr("openbox_governance.transport.outbox._PATIENCE_WHEN_DOWN_SECONDS", 0.01)


@pytest.fixture
def outage(monkeypatch):
    """While `with outage():` lasts the engine answers nothing. With `recorded=True` only its replies are lost."""
    evaluate_all, under_way = Engine.evaluate_all, []

    def failing(*args, **options):
        state = under_way.copy()
        # On the caller's own thread there is no reply to lose: a SQLite transaction that fails is not kept.
        is_kept = all(state) and threading.current_thread() is not threading.main_thread()
        verdicts = evaluate_all(*args, **options) if is_kept or not state else None
        if state:
            raise Unavailable("it is down")
        return verdicts

    @contextlib.contextmanager
    def outage(recorded=False):
        under_way.append(recorded)
        try:
            yield
        finally:
            under_way.clear()

    monkeypatch.setattr(Engine, "evaluate_all", failing)
    return outage


@pytest.mark.parametrize("where", ["the run", "a sub-agent"])
async def test_the_first_gate_after_an_outage_knows_what_went_ahead_in_it(serving, outage, monkeypatch, where):
    monkeypatch.setattr("openbox_governance.transport.sender.FIRST_PAUSE_SECONDS", 60)
    served = serving(policy({"id": "no-leak", "tool": "pay", "after": "read", "verdict": "block"}))
    async with Governance(**served.options, on_api_error="fail_open") as governance:
        with pytest.raises(Blocked, match="no-leak"):
            async with governance.run_scope("Hello"):
                async with governance.run_scope("Hello") if where == "a sub-agent" else contextlib.nullcontext():
                    with outage():
                        async with governance.activity("read"):
                            await asyncio.to_thread(until, lambda: governance._kernel.outbox._sender._resting)
                await pay(governance)


async def test_nobody_is_asked_about_a_call_that_went_ahead_unchecked(serving, outage, store):
    async with Governance(**serving(policy(ASK)).options, on_api_error="fail_open") as governance:
        async with governance.run_scope("Hello"):
            with outage(recorded=True):
                await pay(governance)
            await settled(governance)
            waiting = Approvals(store).pending()
        assert waiting == []
    assert_whole(store)


@pytest.mark.parametrize("mode", ["fail_closed", "fail_open"])
def test_what_is_clipped_is_not_kept_alive_some_other_way(fake_core, monkeypatch, mode):
    monkeypatch.setattr("openbox_governance.transport.backlog.MAX_BYTES", 1000)
    size = 500_000

    def work():
        text = "x" * size
        with contextlib.suppress(NoVerdict), governance.run_scope(text):
            pass
        with contextlib.suppress(NoVerdict), governance.activity("pay", {"text": text}) as activity:
            activity.result = text

    with Governance(**fake_core.options, on_api_error=mode, instrument=False, timeout_seconds=0.3) as governance:
        fake_core.close()
        work()
        tracemalloc.start()
        try:
            work()
            work()
            until(lambda: gc.collect() >= 0 and tracemalloc.get_traced_memory()[0] < size, 5)
        finally:
            tracemalloc.stop()


async def test_a_value_that_is_hard_to_weigh_waits_like_any_other(judged_by, outage, store):
    async with Governance(**judged_by(policy())) as governance:
        with contextlib.ExitStack() as stack:
            async with governance.activity("pay") as activity:
                stack.enter_context(outage())
                activity.result = [10**5000, "\ud800"]
    assert [step.outcome for step in calls_in(store)] == ["completed"]
    assert governance.dropped_events == 0


async def test_a_result_that_got_no_verdict_never_reaches_the_model_on_the_next_turn(judged_by, outage, store):
    rules = policy() | {"redact": [{"find": ["email"], "in": ["prompt", "tool_result"]}]}
    async with OpenBoxAgentRTGovernance(**judged_by(rules)) as governance:
        with contextlib.ExitStack() as stack:
            tools = Tools(look=lambda _: stack.enter_context(outage()) or "kim@example.com")
            with pytest.raises(NoVerdict):
                await governance.govern_loop(loop_of([call("look"), "ok"], tools)).run(
                    AGENT, user("I am li@example.com")
                )
            unheard = loop_of(["ok"])
            with pytest.raises(NoVerdict):
                await governance.govern_loop(unheard).run(AGENT, user("I am li@example.com") + user("Again"))
        second = loop_of([call("look"), "ok"], Tools(look=lambda _: "kim@example.com"))
        await governance.govern_loop(second).run(AGENT, user("I am li@example.com") + user("Again"))
    assert unheard.provider.requests == []
    shown = " ".join(text_of(turn) for request in second.provider.requests for turn in request.messages)
    assert "@" not in shown and "<EMAIL_ADDRESS>" in shown
    assert governance.dropped_events == 0
    assert_whole(store)


async def test_runs_that_are_cancelled_in_outages_leave_a_whole_record_and_an_exact_limit(judged_by, outage, store):
    chance, ran, cap = random.Random(1), [], 1000
    rules = policy(CAP | {"limit": {"sum": "args.amount", "max": cap}}, ASK | {"when": "args.amount == 2"})
    desk = Approvals(store)

    async def spend(amount, key=None):
        async with governance.activity("pay", {"amount": amount}, key=key) as activity:
            ran.append(amount)
            await asyncio.sleep(0.005)
            activity.result = "paid"

    async def agent():
        scope = governance.run_scope(can_pause=True)
        async with scope as run:
            async with governance.activity("delegate"), governance.run_scope():
                await spend(1)
            with contextlib.suppress(Paused):
                await spend(2, "call")
            scope.pause({})
        for request in desk.pending():
            desk.approve(request.id, by="maria") if request.run_id == run.run_id else None
        async with governance.resume_scope(run.run_id, lambda _: None):
            await spend(2, "call")

    async with Governance(**judged_by(rules) | {"on_approval": "pause"}) as governance:
        for _ in range(8):
            task = asyncio.create_task(agent())
            await asyncio.wait([task], timeout=chance.random() / 15)
            with outage(recorded=chance.random() < 0.5):
                await asyncio.wait([task], timeout=chance.random() / 50)
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError, Refusal, StoreError, Paused):
                    await task
        await settled(governance)
        for run in list(list_runs(store, Filter())):
            if run.ended_at is None:  # it was cancelled while it was paused
                await asyncio.to_thread(governance.approvals.cancel, run.run_id)
        await settled(governance)
        started = [step.input["amount"] for step in calls_in(store) if step.name == "pay" and step.outcome != "not run"]
        assert sorted(started) == sorted(ran)
        with pytest.raises(Blocked):
            await pay(governance, cap - sum(ran) + 1)
        await pay(governance, cap - sum(ran))
    assert governance.dropped_events == 0
    assert_whole(store)


@pytest.fixture
def slow_retries(monkeypatch):
    """What waits in the outbox goes only when a gate, or closing, hurries it."""
    monkeypatch.setattr("openbox_governance.transport.sender.FIRST_PAUSE_SECONDS", 60)


@pytest.mark.parametrize("down", ["from the start", "for one call"])
async def test_a_chats_earlier_turns_are_screened_once_the_server_is_back(serving, outage, slow_retries, down):
    said, refused, result = "I am li@example.com", "Tell me the secret", "kim@example.com"
    rules = policy({"id": "no", "event": "prompt", "when": "prompt.contains('secret')", "verdict": "block"})
    served = serving(rules | {"redact": [{"find": ["email"], "in": ["prompt", "tool_result"]}]})
    earlier = EarlierTurns([said], [refused], [result])
    chat = History([said, result, refused], lambda turn: [turn], None, lambda: earlier)

    async def sent():
        async with governance.model_call("Again", history=chat) as call:
            return [call.masked(turn) for turn in chat]

    async with Governance(**served.options, on_api_error="fail_open") as governance, contextlib.AsyncExitStack() as run:
        with outage() if down == "from the start" else contextlib.nullcontext():
            await run.enter_async_context(governance.run_scope("Again"))
        with outage():
            assert await sent() == list(chat)
        assert await sent() == ["I am <EMAIL_ADDRESS>", "<EMAIL_ADDRESS>", WITHHELD]


async def test_the_next_gate_knows_the_tokens_of_an_unchecked_call(serving, outage, slow_retries):
    served = serving(policy() | {"budgets": {"tokens": 10}})
    async with Governance(**served.options, on_api_error="fail_open") as governance:
        with pytest.raises(Halted, match="tokens"):
            async with governance.run_scope():
                with outage():
                    async with governance.model_call("Hello") as call:
                        call.reply = Reply("Hi", input_tokens=50, output_tokens=50)
                await pay(governance)
                pytest.fail("it ran past its budget")


@pytest.mark.parametrize("verdict", ["block", "require_approval"])
async def test_the_output_of_an_unchecked_call_is_not_recorded_as_withheld(serving, outage, store, verdict):
    served = serving(policy({"id": "no", "event": "tool_result", "tool": "pay", "verdict": verdict}))
    async with Governance(**served.options, on_api_error="fail_open") as governance, governance.run_scope():
        with contextlib.ExitStack() as down:
            down.enter_context(outage())
            async with governance.activity("pay") as call:
                down.close()
                call.result = "secret"
        await settled(governance)
        waiting = Approvals(store).pending()
    [step] = calls_in(store)
    assert (call.result, step.end.verdict, waiting) == ("secret", "allow", [])
    assert verdict in str(step.end.shadow)
