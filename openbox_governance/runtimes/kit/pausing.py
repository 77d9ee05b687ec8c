"""Saving a run that waits for approval, and checking that whoever resumes it is the agent that paused it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from ...run.checkpoint import CannotResume
from ...run.pause import PausableScope, ResumedScope, withdraw_turns
from .scopes import current_run, is_in_run

State = dict[str, Any]


def refuse_pause(governance: Governance, runtime: str) -> None:
    """Raise under `on_approval="pause"`. It is for an adapter whose runtime cannot interrupt a run."""
    if governance.options.on_approval == "pause":
        raise OpenBoxConfigError(
            f'{runtime} cannot pause a run and resume it later. Use on_approval="wait" or "refuse" with it.'
        )


def can_pause(governance: Governance) -> bool:
    """Whether the current run was opened as one that can pause. A sub-agent's never is."""
    run = current_run(governance)
    return run is not None and run.pausing.is_possible


def waiting_calls(scope: PausableScope) -> Collection[str]:
    """The runtime's ids of the calls that wait for approval."""
    return scope.run.pausing.calls.keys()


def pause(scope: PausableScope, runtime: str, agent: str | None, state: State, turn_id: str | None = None) -> None:
    """Save the run when its scope closes. `state` is JSON, and `resume_scope` checks the two names.

    Give `turn_id` if a new prompt makes the runtime drop the calls that wait, so that `withdraw_abandoned` finds them.
    """
    scope.run.pausing.turn_id = turn_id
    scope.pause({**state, "runtime": runtime, "agent": agent})


async def withdraw_abandoned(governance: Governance, turn_ids: Sequence[str] = (), run_ids: Sequence[str] = ()) -> None:
    """Withdraw the requests of these runs and of those that paused at these turns. None of them can be resumed."""
    if governance.options.on_approval == "pause" and not is_in_run():
        await withdraw_turns(governance._kernel, turn_ids, run_ids)


def resume_scope(
    governance: Governance, run_id: str, runtime: str, agent: str | None, accept: Callable[[State], None]
) -> ResumedScope:
    """The scope of a paused run. The run stays paused if it is another agent's, or if `accept(state)` raises."""

    def check(state: State) -> None:
        if state.get("runtime") != runtime:
            raise CannotResume(f"Run {run_id} was paused by another runtime. Resume it there.")
        if state.get("agent") != agent:
            raise CannotResume(f"Run {run_id} was paused by agent {state.get('agent')!r}. Resume it with that agent.")
        accept(state)

    return governance.resume_scope(run_id, check)


async def paused_state(governance: Governance, run_id: str, runtime: str, agent: str | None) -> State:
    """What `pause` saved, after the checks of `resume_scope`. The run stays paused."""
    state: State = {}

    def read(found: State) -> None:
        state.update(found)
        raise _Read

    try:
        await resume_scope(governance, run_id, runtime, agent, read).open()
    except _Read:
        return state
    raise AssertionError("a run was resumed though its state was not accepted")


class _Read(Exception):
    """Leaves a run paused once its state has been read."""
