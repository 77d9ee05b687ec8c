"""What all the runs of one `Governance` share, and its life in the process."""

import atexit
import os
from collections.abc import Callable, Coroutine
from typing import Protocol

from ..observe.publisher import Publisher
from ..options import GovernanceOptions
from ..protocol.additions import Wants
from ..protocol.events import Ending
from ..transport.outbox import Outbox
from .blind_spots import BlindSpots
from .chat import RefusedPrompts
from .checkpoint import CheckpointStore

# From the names of tools to those that are certain to be refused.
ToolFilter = Callable[[list[str]], set[str]]
# Makes one, for a session's id and whether a person can be asked.
NewToolFilter = Callable[[object, bool], Coroutine[None, None, ToolFilter]]

_open: set["Kernel"] = set()


class OpenRun(Protocol):
    def end(self, ending: Ending) -> object: ...

    def disown(self) -> None: ...

    def beat(self) -> None: ...


class Kernel:
    def __init__(
        self,
        options: GovernanceOptions,
        outbox: Outbox,
        checkpoints: CheckpointStore,
        new_tool_filter: NewToolFilter,
        engine_name: str,
    ) -> None:
        self.options = options
        self.outbox = outbox
        # Its callers count on reading an event in the store as soon as the step that sent it has returned.
        self.is_embedded = options.api_url is None
        self.checkpoints = checkpoints
        self._new_tool_filter = new_tool_filter
        self.engine_name = engine_name
        self.publisher = Publisher(options)
        outbox.on_fault, outbox.on_dropped = self.publisher.unanswered, self.publisher.dropped
        outbox.on_heartbeat = self._beat
        self.blind_spots = BlindSpots(instrument=options.instrument)
        self.refused_prompts = RefusedPrompts()
        # What the last verdict at any gate asked for. It is a guess for a run that has had no answer yet.
        self.wants: Wants | None = None
        self.closed = False
        self.has_explained_waiting = False
        # Only so that they can be kept alive and ended. A run is found through the context, never through this.
        self.open_runs: set[OpenRun] = set()
        _open.add(self)

    async def tool_filter(self, session_id: object) -> ToolFilter:
        return await self._new_tool_filter(session_id, self.options.on_approval != "refuse")

    def close(self) -> None:
        self.closed = True
        _open.discard(self)
        for run in list(self.open_runs):
            run.end(Ending("terminated", "GovernanceClosed", "governance was closed while the run was open"))
        try:
            self.outbox.close()
        finally:
            self.checkpoints.close()
            self.publisher.listeners.close()

    def _beat(self) -> None:
        for run in list(self.open_runs):
            run.beat()


def _close_all() -> None:
    for kernel in list(_open):
        kernel.close()


def _after_fork() -> None:
    for kernel in _open:
        for run in list(kernel.open_runs):
            run.disown()
        kernel.outbox.after_fork()
        kernel.checkpoints.after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
