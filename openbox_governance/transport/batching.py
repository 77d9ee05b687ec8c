"""Lets queued events share a request.

The event whose turn has come leads a batch, and takes along those that are ready. A batch is tried once. Whatever it
leaves unanswered goes the plain way, which alone knows about retries, clipping and outages.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..protocol.batches import MAX_BYTES, MAX_EVENTS, bytes_in_batch
from ..protocol.verdicts import Verdict
from .backlog import Queued
from .base import BatchTransport

# How long an event that nobody waits for stays behind, in case a gate or its run's end follows.
LINGER_SECONDS = 0.01
# How many queued events are looked at for one batch.
_SEARCHED = 4 * MAX_EVENTS
_AWAITED_KINDS = ("run_ended", "note")


@dataclass(slots=True, eq=False)
class _Member:
    queued: Queued
    task: asyncio.Task[None]
    land: Callable[[Queued, Verdict], None]
    # Set when the batch that it is in has ended.
    batch_over: asyncio.Event | None = None
    is_lingering: bool = False
    # It is too large, or a batch has stopped short at it.
    goes_alone: bool = False


class Batcher:
    """It lives on the outbox's loop."""

    def __init__(self, transport: BatchTransport) -> None:
        self._transport = transport
        self._members: dict[Queued, _Member] = {}
        self._by_run: dict[str, dict[Queued, _Member]] = {}
        self._is_closing = False

    def add(self, queued: Queued, land: Callable[[Queued, Verdict], None]) -> None:
        """Called in the task that carries the event. If another's batch gets its verdict, that task is cancelled."""
        if queued in self._members or (task := asyncio.current_task()) is None:
            return
        of_run = self._by_run.setdefault(queued.run_id, {})
        if queued.event.kind in _AWAITED_KINDS:
            _hurry(of_run.values())
        of_run[queued] = self._members[queued] = _Member(queued, task, land)

    def remove(self, queued: Queued) -> None:
        if self._members.pop(queued, None) is not None:
            of_run = self._by_run[queued.run_id]
            del of_run[queued]
            if not of_run:
                del self._by_run[queued.run_id]

    def begin_closing(self) -> None:
        self._is_closing = True
        _hurry(self._members.values())

    async def linger(self, queued: Queued) -> None:
        """Wait for company. The time counts from when the event was handed over."""
        seconds = queued.attempt.began + LINGER_SECONDS - time.monotonic()
        if seconds <= 0 or self._is_closing or not self._transport.takes_batches:
            return
        if next(reversed(self._by_run[queued.run_id])).event.kind in _AWAITED_KINDS:
            return
        member = self._members[queued]
        member.is_lingering = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await queued.hurry.wait()
        member.is_lingering = False

    async def sit_out(self, queued: Queued) -> None:
        """Wait while the event is in another's batch."""
        member = self._members[queued]
        while member.batch_over is not None:
            await member.batch_over.wait()

    async def lead(self, queued: Queued) -> Verdict | None:
        """Send the event with others, and land those that are answered. None if it has to be sent alone."""
        leader = self._members[queued]
        if not self._transport.takes_batches or len(batch := self._gather(leader)) < 2:
            return None
        events, over = [member.queued.event for member in batch], asyncio.Event()
        for member in batch:
            member.batch_over = over
        try:
            verdicts = await self._transport.evaluate_batch(events, queued.attempt)
        finally:
            for member in batch:
                member.batch_over = None
            over.set()
        if verdicts is None:
            return None
        if len(verdicts) < len(batch):
            batch[len(verdicts)].goes_alone = True
        own = None
        for member, event, verdict in zip(batch, events, verdicts, strict=False):
            # A gate may have run out of time meanwhile. Then the record still has to learn what became of it.
            if member.queued.event is not event or member.queued.landed.done():
                break
            member.land(member.queued, verdict)
            if member is leader:
                own = verdict
            else:
                member.task.cancel()
        return own

    def _gather(self, leader: _Member) -> list[_Member]:
        """Its own run's events come first. Other runs' fill a batch only if no gate would wait for them."""
        queued = leader.queued
        of_run = self._by_run[queued.run_id]
        is_gate = _is_awaited(leader)
        if leader.goes_alone or leader.batch_over or len(of_run if is_gate else self._members) < 2:
            return []
        batch = _Batch()
        if queued.waits_for() is not None or not batch.take(leader):
            return []
        if is_gate:
            batch.fill(each for each in _first(of_run) if not _is_awaited(each) and each.queued.fault is None)
            # Behind the run's earlier events, so that the rules know of them, and ahead of any that follow it.
            members = list(batch.members.values())
            if any(queued in each.queued.after for each in members):
                return members
            return [*members[1:], leader]
        batch.fill(_first(of_run))
        if not any(map(_is_awaited, batch.members.values())):
            batch.fill(each for each in _first(self._members) if not (each.is_lingering or _is_awaited(each)))
        return list(batch.members.values())


class _Batch:
    """Events in an order in which each comes after those that it must follow."""

    def __init__(self) -> None:
        self.members: dict[Queued, _Member] = {}
        self._bytes = 0

    def take(self, member: _Member) -> bool:
        size = bytes_in_batch(member.queued.event)
        member.goes_alone = size > MAX_BYTES
        if self._bytes + size > MAX_BYTES:
            return False
        self._bytes += size
        self.members[member.queued] = member
        return True

    def fill(self, candidates: Iterable[_Member]) -> None:
        for member in candidates:
            queued = member.queued
            if member.goes_alone or member.batch_over or queued.is_on_its_way or queued in self.members:
                continue
            if not all(earlier in self.members or earlier.landed.done() for earlier in queued.after):
                continue
            if len(self.members) == MAX_EVENTS or not (self.take(member) or member.goes_alone):
                return


def _first(members: dict[Queued, _Member]) -> Iterable[_Member]:
    return itertools.islice(members.values(), _SEARCHED)


def _is_awaited(member: _Member) -> bool:
    """A gate that has had its answer is only a late event."""
    return member.queued.attempt.is_gate and not member.queued.done()


def _hurry(members: Iterable[_Member]) -> None:
    for member in members:
        if member.is_lingering:
            member.queued.hurry.set()
