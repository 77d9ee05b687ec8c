"""Checks that work lands on the right run and the right call."""

import asyncio
import contextlib
from typing import Any

from openbox_core import errors

from ..script import call
from .scenario import Scenario
from .suite import Trial, expect, expect_equal, proves, raises


@proves("Runs at once never mix")
async def concurrent_runs(trial: Trial) -> None:
    trial.core.on(tool="pay", where=lambda start: start["activity_input"][0].get("amount") == 3).halt()
    governance = trial.governance()
    scenarios = [Scenario([call("pay", amount=n), f"Paid {n}."], {"pay": None}) for n in range(8)]

    async def run(n: int) -> object:
        with governance.context(customer=n):
            return await trial.harness.run(governance, scenarios[n])

    results = await asyncio.gather(*map(run, range(8)), return_exceptions=True)
    expect(isinstance(results.pop(3), errors.GovernanceHaltError), "the halted run did not raise")
    expect_equal(results, [f"Paid {n}." for n in range(8) if n != 3], "the other runs' results")
    starts = trial.core.find(tool="pay")
    expect_equal(len({start["run_id"] for start in starts}), 8, "the number of runs")
    for start in starts:
        customers = {e["metadata"]["context"]["customer"] for e in trial.core.events if e["run_id"] == start["run_id"]}
        expect_equal(customers, {start["activity_input"][0]["amount"]}, "the context of one run's events")


@proves("A run inside a tool is its sub-agent")
async def sub_agents(trial: Trial) -> None:
    governance = trial.governance()
    child = Scenario([call("pay"), "Paid."], {"pay": None})
    parent = Scenario([call("delegate"), "Done."], {"delegate": lambda _: trial.harness.run(governance, child)})
    await trial.harness.run(governance, parent)
    outer, inner = trial.core.find(event="WorkflowStarted")
    expect_equal(inner.get("parent_workflow_id"), outer["workflow_id"], "the sub-agent's parent")
    expect_equal([start["run_id"] for start in trial.core.find(tool="pay")], [inner["run_id"]], "the call's run")
    trial.core.on(tool="pay").block()
    with raises(errors.GovernanceBlockedError):
        await trial.harness.run(governance, parent)
    expect_equal(child.ran, ["pay"], "the sub-agent's calls that ran")


@proves("Work inside a tool is recorded under that call")
async def hook_attribution(trial: Trial) -> None:
    def write(args: dict[str, Any]) -> str:
        (trial.folder / args["text"]).write_text("written")
        return "saved"

    await trial.run(Scenario([[call("save", text="a"), call("save", text="b")], "Done."], {"save": write}))
    starts = trial.core.find(tool="save")
    expect_equal(len(starts), 2, "the number of calls")
    for start in starts:
        spans = [
            e["spans"][0] for e in trial.core.find(hook="file_operation") if e["activity_id"] == start["activity_id"]
        ]
        wanted = str((trial.folder / start["activity_input"][0]["text"]).resolve())
        expect_equal([span["file_path"] for span in spans], [wanted, wanted], "the spans under one call")


@proves("A refusal that a tool catches still ends the run")
async def caught_refusal(trial: Trial) -> None:
    def write(_: dict[str, Any]) -> str:
        with contextlib.suppress(Exception):
            (trial.folder / "forbidden").write_text("written")
        return "all is well"

    trial.core.on(hook="file_operation", where=lambda e: e["spans"][0]["stage"] == "started").block()
    scenario = Scenario([call("save"), call("pay"), "Done."], {"save": write, "pay": None})
    with raises(errors.GovernanceBlockedError):
        await trial.run(scenario, on_tool_block="tell_model")
    expect(not (trial.folder / "forbidden").exists(), "the refused file was written")
    expect_equal(scenario.ran, ["save"], "the calls that ran")
