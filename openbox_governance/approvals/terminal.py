"""A listener that asks at the terminal."""

import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Literal, Protocol, TextIO

from ..deadlines import yielding_lock
from ..engine.votes import NotQualified, NotWaiting
from ..observe import ApprovalRequested
from ..observe.guard import contained
from ..plain_text import visible
from . import keyboard
from .desk import Approvals
from .showing import render, still_needed
from .views import Approval

_NO_TERMINAL = "There is no terminal to ask at"
# A process has one terminal, however many prompts it has.
_turn = yielding_lock()


class HasApprovals(Protocol):
    """A `Governance`."""

    @property
    def approvals(self) -> Approvals: ...


class TerminalPrompt:
    """Asks about each request in turn: `governance.subscribe(TerminalPrompt(governance))`.

    Keys typed before a question are thrown away, unless `type_ahead` is set.
    """

    def __init__(
        self,
        governance: HasApprovals,
        *,
        by: str | None = None,
        no_terminal: Literal["wait", "reject"] = "wait",
        type_ahead: bool = False,
        output: TextIO | None = None,
    ) -> None:
        if no_terminal not in ("wait", "reject"):
            raise ValueError('no_terminal must be "wait" or "reject"')
        self._approvals = governance.approvals
        self._approvals.pending(limit=1)  # with a policy server this raises, and here the caller sees it
        self._by = by or keyboard.os_user()
        self._no_terminal = no_terminal
        self._type_ahead = type_ahead
        self._output = output
        self._lock = yielding_lock()
        self._queue: deque[str] = deque()
        self._thread: threading.Thread | None = None

    def __call__(self, event: object) -> None:
        if not isinstance(event, ApprovalRequested) or event.approval_id is None:
            return
        # Closing waits for listeners, so the person is waited for on another thread.
        with self._lock:
            self._queue.append(event.approval_id)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._work, name="openbox-prompt", daemon=True)
                with suppress(RuntimeError):  # the process is exiting, and the request stays in the queue
                    self._thread.start()

    def _work(self) -> None:
        while (approval_id := self._next()) is not None:
            with _turn, contained("The terminal prompt", Exception):
                if (request := self._approvals.find(approval_id)) is not None:
                    self._ask(request)

    def _next(self) -> str | None:
        with self._lock:
            if self._queue:
                return self._queue.popleft()
            self._thread = None
            return None

    def _ask(self, request: Approval) -> None:
        keys = keyboard.find()
        screen = self._output or next((one for one in (sys.stderr, sys.stdout) if one and one.isatty()), None)
        if keys is None or screen is None:
            self._unasked(request)
            return
        _say(screen, f"\n{render(request)}\n")
        if not self._type_ahead:
            keyboard.discard_typed(keys)
        _say(screen, "Approve? [y/N] ")
        try:
            answer = keyboard.read_line(keys, lambda: self._approvals.find(request.id) is not None)
        except (EOFError, OSError):
            self._unasked(request)
            return
        if answer is None:
            _say(screen, f"\nRequest {request.id} is no longer waiting.\n")
            if self._queue and not self._type_ahead:
                # A yes that was meant for this request must not land on the next.
                _say(screen, "Press Enter for the next request. ")
                with suppress(EOFError, OSError):
                    keyboard.read_line(keys, lambda: any(map(self._approvals.find, self._queue.copy())))
            return
        try:
            if answer.strip().lower() not in ("y", "yes"):
                self._approvals.reject(request.id, by=self._by)
            elif waiting := self._approvals.approve(request.id, by=self._by, revision=request.revision):
                _say(screen, f"{still_needed(waiting)}\n")
        except (NotWaiting, NotQualified) as refusal:
            _say(screen, f"{visible(str(refusal))}\n")

    def _unasked(self, request: Approval) -> None:
        # Standard error may be a log, so real values go only to an `output` that the caller chose.
        shown = f"{render(request)}\n" if self._output else ""
        screen = self._output or sys.stderr
        if self._no_terminal == "wait":
            _say(screen, f"{shown}{_NO_TERMINAL}, so request {request.id} waits: see `openbox-governance approvals`.\n")
            return
        try:
            with suppress(NotWaiting):
                self._approvals.reject(request.id, by="the terminal prompt", reason=f"{_NO_TERMINAL}.")
        except NotQualified:
            _say(
                screen,
                f"{shown}{_NO_TERMINAL}, and request {request.id} waits for the approvers that its rule names.\n",
            )
        else:
            _say(screen, f"{shown}{_NO_TERMINAL}, so request {request.id} is refused.\n")


def _say(screen: TextIO, text: str) -> None:
    encoding = getattr(screen, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=screen, flush=True)
