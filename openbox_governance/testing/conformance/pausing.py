"""Checks of approvals that are edited, and of runs that pause."""

import asyncio
import contextlib

from openbox_core.errors import OpenBoxError

from ..script import call
from .scenario import Pause, Scenario
from .suite import Trial, expect_equal, proves, until

ASKING = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


@proves("An approver's edit is what runs")
async def edited_approval(trial: Trial) -> None:
    governance, approvals = trial.governance(policy=ASKING), trial.approvals(ASKING)
    scenario = Scenario([call("pay", amount=500), "Paid."], {"pay": None})
    running = asyncio.ensure_future(trial.harness.run(governance, scenario))
    await until(lambda: approvals.pending() or running.done())
    for request in approvals.pending():
        approvals.approve(request.id, by="the suite", args=request.args | {"amount": 50})
    await running
    expect_equal(scenario.calls, [("pay", {"amount": 50})], "the calls that ran")


@proves("A run pauses, and its approved call runs once after the resume")
async def pause(trial: Trial) -> None:
    scenario = Scenario([[call("look"), call("pay", amount=500)], "Paid."], {"look": None, "pay": None})
    first = trial.governance(policy=ASKING, on_approval="pause")
    paused = await trial.harness.run(first, scenario)
    await first.aclose()
    second = trial.governance(policy=ASKING, on_approval="pause")
    if not isinstance(paused, Pause) or not isinstance(
        again := await trial.harness.resume(second, scenario, paused), Pause
    ):
        raise AssertionError("the run did not stay paused until the decision")
    approvals = trial.approvals(ASKING)
    waiting = [(request.run_id, request.id) for request in approvals.pending()]
    expect_equal([(again.run_id, each) for each in again.approval_ids], waiting, "the pause's ids")
    expect_equal((again.run_id, scenario.ran), (paused.run_id, ["look"]), "the run, and its calls so far")
    approvals.approve(again.approval_ids[0], by="the suite")
    expect_equal(await trial.harness.resume(second, scenario, again), "Paid.", "the final text")
    with contextlib.suppress(OpenBoxError):
        await trial.harness.resume(second, scenario, again)
    expect_equal(scenario.ran, ["look", "pay"], "the calls that ran")
