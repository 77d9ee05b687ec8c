"""What all the runs of one `Governance` share, and its life in the process."""

import atexit
import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Coroutine
from typing import Protocol

from ..deadlines import yielding_lock
from ..observe.publisher import Publisher
from ..options import GovernanceOptions
from ..protocol.additions import Wants
from ..protocol.events import Ending, GovernanceEvent
from ..transport.outbox import Outbox
from .blind_spots import BlindSpots
from .chat import RefusedPrompts
from .checkpoint import CheckpointStore
from .local import Judge

# From the names of tools to those that are certain to be refused.
ToolFilter = Callable[[list[str]], set[str]]
# Makes one, for a session's id and whether a person can be asked.
NewToolFilter = Callable[[object, bool], Coroutine[None, None, ToolFilter]]

_CLOSED = Ending("terminated", "GovernanceClosed", "governance was closed while the run was open")

_open: set["Kernel"] = set()
_watched_worker: int | None = None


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
        judge: Judge | None = None,
    ) -> None:
        self.options = options
        self.outbox, self.judge = outbox, judge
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
        # When a gate last met a freeze, on the monotonic clock. No verdict from before then is reused.
        self.met_freeze_at = -math.inf
        self.closed = False
        self.has_explained_waiting = False
        self._warned: set[str] = set()
        # Only so that they can be kept alive and ended. A run is found through the context, never through this.
        self.open_runs: set[OpenRun] = set()
        self._closing = yielding_lock()
        self._closer: int | None = None
        _open.add(self)
        _close_as_worker_exits()

    async def tool_filter(self, session_id: object) -> ToolFilter:
        return await self._new_tool_filter(session_id, self.options.on_approval != "refuse")

    def describe_client(self, gate: GovernanceEvent) -> None:
        """Tell our engine that this client can take restored values, and how it waits, which approvers are shown."""
        if self.wants is None or self.wants.notes:
            gate.additions.restores = True
            gate.additions.max_wait_ms = round(self.options.approval_max_wait_seconds * 1000)
            gate.additions.poll_interval_ms = round(self.options.approval_poll_interval_seconds * 1000) or 1

    def warn_once(self, warning: str | None) -> None:
        if warning and warning not in self._warned:
            self._warned.add(warning)
            warnings.warn(warning, stacklevel=1)

    def close(self) -> None:
        """A second caller waits for the first, or it would shut the store on the events that are being delivered."""
        self.closed = True
        if self._closer == threading.get_ident():
            return  # a signal's handler has interrupted this thread's own close
        try:
            with self._closing:
                try:
                    self._closer = threading.get_ident()
                    for run in list(self.open_runs):
                        run.end(_CLOSED)
                    if self.judge is not None:
                        self.judge.close()
                    self.outbox.close()
                finally:
                    self._closer = None
                    _open.discard(self)
                    self.checkpoints.close()
        finally:
            self.publisher.listeners.close()

    def after_fork(self) -> None:
        self._closing, self._closer = yielding_lock(), None
        for run in list(self.open_runs):
            run.disown()
        self.outbox.after_fork()
        if self.judge is not None:
            self.judge.after_fork()
        self.checkpoints.after_fork()

    def _beat(self) -> None:
        for run in list(self.open_runs):
            run.beat()


def _close_all() -> None:
    for kernel in list(_open):
        kernel.close()


def _close_after_other_threads() -> None:
    """Older Pythons run a worker's finalizers before they wait for its threads, which may still have calls to make."""

    def close() -> None:
        while others := _other_threads():
            others[0].join()
        _close_all()

    if _other_threads():
        threading.Thread(target=close, name="openbox-exit", daemon=False).start()
    else:
        _close_all()


def _other_threads() -> list[threading.Thread]:
    this = threading.current_thread()
    return [each for each in threading.enumerate() if each is not this and each.is_alive() and not each.daemon]


def _close_as_worker_exits(_: object = None) -> None:
    """A process that `multiprocessing` has forked ends without calling what `atexit` holds."""
    global _watched_worker
    process = sys.modules.get("multiprocessing.process")
    if process is not None and process.parent_process() is not None and _watched_worker != os.getpid():
        from multiprocessing.util import Finalize

        _watched_worker = os.getpid()
        Finalize(None, _close_after_other_threads, exitpriority=0)


def _after_fork() -> None:
    for kernel in list(_open):
        kernel.after_fork()
    if _open and (util := sys.modules.get("multiprocessing.util")):
        # A new worker is about to clear its finalizers, and calls these afterwards.
        util.register_after_fork(_close_all, _close_as_worker_exits)


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
