"""What all the runs of one `Governance` share, and its life in the process."""

import atexit
import os
from collections.abc import Callable
from typing import Protocol

from ..observe.publisher import Publisher
from ..options import GovernanceOptions
from ..protocol.events import Ending
from ..transport.outbox import Outbox
from .blind_spots import BlindSpots
from .chat import RefusedPrompts
from .checkpoint import CheckpointStore

# From tool names, a session id and whether a person can be asked, to the tools that are certain to be refused.
RefusedTools = Callable[[list[str], object, bool], set[str]]

_open: set["Kernel"] = set()


class OpenRun(Protocol):
    def end(self, ending: Ending) -> object: ...

    def disown(self) -> None: ...


class Kernel:
    def __init__(
        self,
        options: GovernanceOptions,
        outbox: Outbox,
        checkpoints: CheckpointStore,
        refused_tools: RefusedTools,
        engine_name: str,
    ) -> None:
        self.options = options
        self.outbox = outbox
        self.checkpoints = checkpoints
        self.refused_tools = refused_tools
        self.engine_name = engine_name
        self.publisher = Publisher(options)
        outbox.on_unanswered = self.publisher.unanswered
        self.blind_spots = BlindSpots(instrument=options.instrument)
        self.refused_prompts = RefusedPrompts()
        self.closed = False
        self.has_explained_waiting = False
        # Only so that closing can end them. A run is found through the context, never through this.
        self.open_runs: set[OpenRun] = set()
        _open.add(self)

    def close(self) -> None:
        self.closed = True
        _open.discard(self)
        for run in list(self.open_runs):
            run.end(Ending("terminated", "GovernanceClosed", "governance was closed while the run was open"))
        try:
            self.outbox.close()
        finally:
            self.publisher.listeners.close()


def _close_all() -> None:
    for kernel in list(_open):
        kernel.close()


def _after_fork() -> None:
    for kernel in _open:
        for run in list(kernel.open_runs):
            run.disown()
        kernel.outbox.after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
