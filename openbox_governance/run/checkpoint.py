"""Where a paused run waits. The kernel does not know that this is the store."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from openbox_core.errors import OpenBoxError

from ..protocol.events import RunIdentity


class CannotResume(OpenBoxError):
    """The run is not paused, or someone else is resuming it."""


class OutcomeUnknown(CannotResume):
    """The process that resumed the run died, and its approved call may or may not have taken effect."""


def taken_over(run_id: str) -> CannotResume:
    return CannotResume(f"Run {run_id} was cancelled or taken over while it was being resumed.")


class CheckpointStore(Protocol):
    def put(self, identity: RunIdentity, state: dict[str, Any], marks: Mapping[str, Sequence[str]]) -> None:
        """`marks` has, for each approval that the run waits for, the names under which `holding` finds it."""

    def claim(self, run_id: str) -> tuple[dict[str, Any], bool]:
        """The run's state, and whether an earlier holder died after `commit`. Only one caller gets it."""

    def release(self, run_id: str) -> None:
        """Undo a claim under which nothing has run."""

    def commit(self, run_id: str) -> None:
        """Note, for good, that this state is being acted on."""

    def is_lost(self, run_id: str) -> bool:
        """Whether the claim is known to have passed to another process. It never raises."""

    def drop(self, run_id: str) -> None: ...

    def holding(self, marks: Sequence[str]) -> list[tuple[str, str, str]]:
        """The workflow, run and approval ids of the waiting calls that have one of these marks."""
