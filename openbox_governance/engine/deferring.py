"""Lets an embedded agent's completions join the next commit, which halves the commits of calls in quick succession.

Only a completion that the policy has nothing to say about waits, and for less than 50 ms. Any other event, and any
transaction of this process on that file, commits it first. A process that is killed loses it, and its call is then
closed as "outcome unknown".
"""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

from ..deadlines import WouldWait, before_waiting, by
from ..protocol.additions import VerdictAdditions
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.resending import clipped_event
from ..protocol.verdicts import Verdict
from ..store.database import BadData, StoreError, Unavailable
from ..store.sqlite import BUSY_SECONDS
from .engine import Engine
from .verdicts import reads_output, wants_of

T = TypeVar("T")

# The rest of the 50 ms is for waking up and committing.
WAIT_SECONDS = 0.03
# Waiting pays only if another commit is likely to come. So it begins after this many completions, each within
# `WAIT_SECONDS` of the last.
STREAK = 32
_MOST_WAITING = 64
# How long a reader waits for them, if another process holds the file.
_READER_SECONDS = 1.0
_COMPLETIONS = ("tool_result", "reply", "operation_result")

_is_committing: ContextVar[bool] = ContextVar("openbox_is_committing", default=False)


class DeferringEngine:
    """The embedded engine. `in_background` runs a function in another thread."""

    def __init__(self, engine: Engine, in_background: Callable[[Callable[[], None]], object], *, is_on: bool) -> None:
        self._engine, self._in_background, self._is_on = engine, in_background, is_on
        self.on_dropped: Callable[[object], None] = lambda _: None
        self._waiting: list[GovernanceEvent]
        self.after_fork()

    def evaluate(self, event: GovernanceEvent, *, is_retry: bool = False) -> Verdict:
        if self._is_on and event.kind in _COMPLETIONS and not is_retry and (verdict := self._defer(event)):
            return verdict
        if self._waiting and not is_retry:
            try:
                return self._in_turn(lambda: self._commit_with(event))
            except (WouldWait, Unavailable):
                raise
            except Exception:
                pass  # apart, it shows whose fault it is
        self._commit_waiting()
        return self._engine.evaluate(event, is_retry=is_retry)

    def poll(self, run_id: str, activity_id: str) -> ApprovalStatus | None:
        return self._engine.poll(run_id, activity_id)

    def close(self) -> None:
        self._before_transaction()
        lost, self._waiting = self._waiting, []
        for _ in lost:
            self.on_dropped("this Governance was closed before the store could take it")
        self._engine.close()

    def after_fork(self) -> None:
        """What waits is the parent's to commit."""
        self._waiting = []
        # A held lock for each caller that is committing, or waiting to.
        self._turns: list[threading.Lock] = []
        self._has_timer = False
        # A commit was cut short, so the store may hold some of what waits.
        self._may_be_kept = False
        self._streak, self._last_at, self._due_at = 0, -math.inf, -math.inf

    def _defer(self, event: GovernanceEvent) -> Verdict | None:
        now = time.monotonic()
        self._streak = self._streak + 1 if now - self._last_at < WAIT_SECONDS else 0
        self._last_at = now
        # A call that did not run gives its charges back, which other processes should see at once.
        if self._streak < STREAK or len(self._waiting) >= _MOST_WAITING or event.additions.outcome is not None:
            return None
        policy = self._engine.policy
        if reads_output(policy, event):
            return None
        if not self._waiting:
            self._due_at = now + WAIT_SECONDS
        self._waiting.append(event)
        if not self._has_timer:
            self._start_timer()
        return Verdict("allow", additions=VerdictAdditions(wants=wants_of(policy)))

    def _start_timer(self) -> None:
        """A second timer does no harm, so this errs that way."""
        try:
            self._has_timer = True
            self._engine.store.before_each_transaction(self._before_transaction)
            self._in_background(self._commit_in_time)
        except BaseException:
            self._has_timer = False
            raise

    def _commit_in_time(self) -> None:
        has_failed = False
        while True:
            time.sleep(WAIT_SECONDS if has_failed else max(self._due_at - time.monotonic(), 0))
            if self._due_at > time.monotonic():
                continue  # another event has committed it, and a later one waits now
            self._before_transaction()
            has_failed = bool(self._waiting) and self._due_at <= time.monotonic()
            self._has_timer = False
            # One that came just now found the timer still running.
            if not self._waiting or self._has_timer:
                return
            self._has_timer = True

    def _before_transaction(self) -> None:
        if self._waiting and not _is_committing.get():
            with contextlib.suppress(StoreError):  # they stay, and the timer tries again
                by(min(before_waiting(_READER_SECONDS), time.monotonic() + _READER_SECONDS), self._commit_waiting)

    def _commit_waiting(self) -> None:
        if self._waiting:
            self._in_turn(self._commit_each)

    def _in_turn(self, commit: Callable[[], T]) -> T:
        """One caller commits at a time.

        Ctrl-C can come between taking a lock and the `try` that releases it. A shared lock would then stay held, and
        refuse every later call. So each caller has a lock of its own, which also suits gevent whenever it patches.
        """
        turns, deadline = self._turns, None
        with (turn := threading.Lock()):
            try:
                turns.append(turn)
                while ahead := list(itertools.takewhile(lambda other: other is not turn, turns.copy())):
                    deadline = deadline or before_waiting(BUSY_SECONDS)
                    if not ahead[-1].acquire(timeout=max(deadline - time.monotonic(), 0)):
                        raise Unavailable(f"The store at {self._engine.store.where} is too busy.")
                    ahead[-1].release()
                (context := copy_context()).run(_is_committing.set, True)
                return context.run(commit)
            finally:
                turns.remove(turn)

    def _commit_with(self, event: GovernanceEvent) -> Verdict:
        """They leave the list only once they are committed, so that no later event or read gets ahead of them."""
        if self._may_be_kept:
            self._commit_each()
        joining = [(each, "") for each in self._waiting.copy()]
        self._may_be_kept = True
        verdicts = self._engine.evaluate_all([*joining, (event, "")])
        del self._waiting[: len(joining)]
        self._may_be_kept = False
        return verdicts[-1]

    def _commit_each(self) -> None:
        is_retry, self._may_be_kept = self._may_be_kept, True
        for event in self._waiting.copy():
            self._record(event, is_retry)
            del self._waiting[:1]
        self._may_be_kept = False

    def _record(self, event: GovernanceEvent, is_retry: bool) -> None:
        """One that the store can never take is recorded without its content, or else dropped."""
        try:
            self._engine.evaluate(event, is_retry=is_retry)
        except (BadData, MemoryError) as fault:
            if (clipped := clipped_event(event, "it could not be recorded whole")) is None:
                self.on_dropped(fault)
            else:
                self._record(clipped, is_retry)
        except (WouldWait, StoreError):
            raise
        except Exception as fault:
            self.on_dropped(fault)
