"""Where a paused run waits. The kernel does not know that this is the store."""

from collections.abc import Sequence
from typing import Any, Protocol

from openbox_core.errors import OpenBoxError


class CannotResume(OpenBoxError):
    """The run is not paused, or someone else is resuming it."""


class Shelf(Protocol):
    def put(self, run_id: str, agent: str, state: dict[str, Any], approval_ids: Sequence[str]) -> None: ...

    def claim(self, run_id: str) -> dict[str, Any]:
        """Take the run's state. Of two callers one succeeds, and the other gets `CannotResume`."""

    def give_back(self, run_id: str) -> None:
        """Undo a claim under which nothing has run."""

    def drop(self, run_id: str) -> None: ...
