"""The transport to an engine in this process."""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from ..background import TooLate, Workers, without_stalling
from ..blocking import own_work, settled
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import StoreFault, Unanswered, Verdict
from .base import Attempt

T = TypeVar("T")

# An attempt goes on after each of these pauses, which is long enough for a database to restart.
_RETRY_PAUSES = (0.05, 0.25, 0.7)
# The store has the same deadline, and its own error says more than ours.
_GRACE_SECONDS = 0.05


class EmbeddedEngine(Protocol):
    def evaluate(self, event: GovernanceEvent, *, is_retry: bool = False) -> Verdict: ...

    def poll(self, run_id: str, activity_id: str) -> ApprovalStatus | None: ...

    def close(self) -> None: ...

    def after_fork(self) -> None: ...


class EmbeddedTransport:
    """Calls the engine on the caller's thread if the store is a file that is free, and otherwise on a worker's."""

    def __init__(self, engine: EmbeddedEngine, workers: Workers, timeout: float, where: str, *, is_local: bool) -> None:
        self._engine, self._workers, self._timeout = engine, workers, timeout
        self._where, self._is_local = where, is_local
        self.after_fork()

    def evaluate_at_once(self, event: GovernanceEvent) -> Verdict | None:
        return self._at_once(lambda: self._engine.evaluate(event))

    def poll_at_once(self, run_id: str, activity_id: str) -> ApprovalStatus | None:
        return self._at_once(lambda: self._engine.poll(run_id, activity_id))

    async def evaluate(self, event: GovernanceEvent, attempt: Attempt) -> Verdict:
        for pause in _RETRY_PAUSES:
            try:
                return await self._evaluate_in_turn(event, attempt)
            except Unanswered as fault:
                if fault.retry != "always" or attempt.seconds_left <= pause:
                    raise
            attempt.is_retry = True
            await asyncio.sleep(pause)
        return await self._evaluate_in_turn(event, attempt)

    async def poll(self, workflow_id: str, run_id: str, activity_id: str, attempt: Attempt) -> ApprovalStatus:
        asked = self._workers.submit(lambda: self._engine.poll(run_id, activity_id), attempt.deadline)
        if (status := await self._outcome(asked, attempt)) is None:
            raise Unanswered("the store does not hold this request for approval")
        return status

    async def validate_key(self, attempt: Attempt) -> bool:
        return True

    def out_of_time(self, attempt: Attempt) -> Unanswered:
        late = f"the store at {self._where} did not answer in {self._timeout:g} s (timeout_seconds)"
        return StoreFault(TimeoutError(f"{late}. Check whether it is locked or down"), retry="always")

    async def disconnect(self) -> None:
        """Nothing here belongs to the loop."""

    def close(self) -> None:
        self._workers.close()
        with own_work():
            self._engine.close()

    def after_fork(self) -> None:
        """The store looks after its own connections."""
        self._workers.after_fork()
        self._engine.after_fork()
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def _at_once(self, work: Callable[[], T]) -> T | None:
        if not self._is_local:
            return None
        try:
            return without_stalling(work)
        except Exception:  # nothing was kept, and a worker meets the same fault and reports it
            return None

    async def _evaluate_in_turn(self, event: GovernanceEvent, attempt: Attempt) -> Verdict:
        """A run's events take turns in the store anyway. Queuing here keeps their order, and the workers free."""
        turn = self._turns.setdefault(event.run_id, asyncio.Lock())
        try:
            async with asyncio.timeout(attempt.seconds_left):
                await turn.acquire()
        except TimeoutError:
            raise self.out_of_time(attempt) from None
        try:
            working, is_retry = attempt.unfinished, attempt.is_retry
            if working is None or _has_failed(working):
                working = self._workers.submit(
                    lambda: self._engine.evaluate(event, is_retry=is_retry), attempt.deadline
                )
            attempt.unfinished = working
            return await self._outcome(working, attempt)
        finally:
            turn.release()
            if attempt.unfinished is not None and _has_failed(attempt.unfinished):
                attempt.unfinished = None

    async def _outcome(self, working: Future[T], attempt: Attempt) -> T:
        if not await settled(working, max(attempt.seconds_left, 0) + _GRACE_SECONDS):
            raise self.out_of_time(attempt)
        if not isinstance(fault := working.exception(), Exception) or isinstance(fault, Unanswered):
            return working.result()
        # It holds the engine's frames in a circle. Across a backlog, those make the collector stall the host.
        fault.__traceback__ = None
        if isinstance(fault, TooLate):
            raise self.out_of_time(attempt)
        raise StoreFault(
            fault, "without content" if isinstance(fault, MemoryError) else getattr(fault, "retry", "never")
        )


def _has_failed(working: Future[Verdict]) -> bool:
    return working.done() and working.exception() is not None
