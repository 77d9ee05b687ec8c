"""Checks that every row closes, however the run ends."""

import asyncio
import contextlib
from typing import Any

from ..script import call
from .scenario import Scenario
from .suite import Trial, expect_equal, proves, raises, until


class Broken(Exception):
    """A fault of the model or of a tool."""


def _break(_: Any) -> None:
    raise Broken("it broke")


@proves("A model's error closes its row and the run")
async def model_error(trial: Trial) -> None:
    with raises(Exception):
        await trial.run(Scenario([Broken("it broke")]))
    expect_equal((trial.completion("llm_call")["status"], trial.endings()), ("failed", ["failed"]), "the statuses")


@proves("A tool's error is recorded as a failure")
async def tool_error(trial: Trial) -> None:
    # Some runtimes raise it, and others tell the model.
    with contextlib.suppress(Exception):
        await trial.run(Scenario([call("pay"), "Done."], {"pay": _break}))
    expect_equal((trial.completion("pay")["status"], len(trial.endings())), ("failed", 1), "the status, and endings")


@proves("A cancelled run is closed, and says so")
async def cancellation(trial: Trial) -> None:
    scenario = Scenario([call("pay"), "Done."], {"pay": lambda _: asyncio.sleep(30)})
    running = asyncio.ensure_future(trial.run(scenario))
    await until(lambda: scenario.calls or running.done())
    running.cancel()
    with raises(asyncio.CancelledError):
        await running
    await until(trial.endings)
    expect_equal(trial.endings(), ["cancelled"], "the run's ending")
    expect_equal(trial.completion("pay").get("metadata", {}).get("outcome"), "outcome unknown", "the tool's outcome")
