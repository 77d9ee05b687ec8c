"""A fault at each await of a run, in whichever of the run's tasks that await falls."""

import asyncio
import itertools
import random
import types
from contextvars import ContextVar

import pytest
from agent_rt import AgentRunLimits, CancellationToken

from openbox_governance import OpenBoxError, current_call
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user

trial_here = ContextVar("trial", default=None)


class Boom(Exception):
    pass


class Trial:
    def __init__(self, at, fault):
        self.at, self.fault, self.waits = at, fault, 0
        self.task = self.outcome = None

    @property
    def struck(self):
        return self.waits > self.at


@types.coroutine
def stepped(work, trial):
    """Drive `work`, and count each time that it suspends."""
    error = None
    while True:
        try:
            waited_for = work.throw(error) if error else work.send(None)
        except StopIteration as finished:
            return finished.value
        due, error = trial.waits == trial.at, None
        trial.waits += 1
        if due and trial.fault == "cancel":
            trial.task.cancel()
        try:
            yield waited_for
        except BaseException as thrown:
            error = thrown
        if due and trial.fault == "error":
            error = error or Boom()


def stepping_task(loop, work, **settings):
    async def step():
        return await stepped(work, trial)

    if (trial := trial_here.get()) is None:
        return asyncio.Task(work, loop=loop, **settings)
    task = asyncio.Task(step(), loop=loop, **settings)
    task.add_done_callback(lambda _: work.close())
    return task


@pytest.mark.parametrize("fault", ["block", "halt", "outage", "error", "cancel"])
@pytest.mark.parametrize("mode", ["plain", "streamed", "timed", "streamed and timed"])
async def test_a_fault_at_any_await_leaves_a_whole_record_and_runs_nothing_refused(governance, fake_core, mode, fault):
    chance = random.Random(f"{mode} {fault}")
    trials, refused, ran = {}, set(), []

    def is_struck(event):
        is_gate = event["event_type"] in ("SignalReceived", "ActivityStarted")
        if is_gate and trials[event["session_id"]].struck:
            refused.add((event["session_id"], event.get("activity_id")))
            return True
        return False

    if fault == "outage":
        fake_core.on(where=is_struck).reply({}, 503, {"Retry-After": "3600"})
    elif fault in ("block", "halt"):
        fake_core.on(where=is_struck).reply({"verdict": fault})

    async def work(_):
        ran.append((str(trial_here.get().at), current_call().call_id))
        await asyncio.sleep(0)

    async def ignore(_):
        pass

    batch = [call(chance.choice("ab")) for _ in range(2)]
    loop = governance.govern_loop(loop_of([batch, "ok"], Tools(a=work, b=work)))
    limits = AgentRunLimits(
        concurrent_tool_calls=chance.random() < 0.5, timeout_seconds=99 if "timed" in mode else None
    )

    async def attempt(at):
        trial = trials[str(at)] = Trial(at, fault)
        trial_here.set(trial)
        settings = {"limits": limits, "cancellation_token": CancellationToken() if mode == "timed" else None}
        with governance.context(session_id=str(at)):
            trial.task = asyncio.ensure_future(
                loop.run_streaming(AGENT, user(), ignore, **settings)
                if "streamed" in mode
                else loop.run(AGENT, user(), **settings)
            )
        (trial.outcome,) = await asyncio.gather(trial.task, return_exceptions=True)

    asyncio.get_running_loop().set_task_factory(stepping_task)
    # Until the fault is due after the run's last await.
    for first in itertools.count(step=4):
        await asyncio.gather(*(attempt(at) for at in range(first, first + 4)))
        if not any(trials[str(at)].struck for at in range(first + 2, first + 4)):
            break
    asyncio.get_running_loop().set_task_factory(None)

    assert not governance._kernel.open_runs
    await governance.aclose()
    fake_core.assert_closed()
    assert first >= 8
    assert ran
    assert not refused & set(ran)
    assert bool(refused) == (fault in ("block", "halt", "outage"))
    for session, trial in trials.items():
        (end,) = [
            e for e in fake_core.events if e["session_id"] == session and "status" in e and "activity_id" not in e
        ]
        if any(session == other for other, _ in refused):
            assert isinstance(trial.outcome, OpenBoxError)
            assert end["event_type"] == "WorkflowFailed"
        elif isinstance(trial.outcome, BaseException):
            assert isinstance(trial.outcome, {"error": Boom, "cancel": asyncio.CancelledError}[fault])
        elif not trial.struck:
            assert trial.outcome.termination_reason == end["status"] == "completed"
