"""Gets each queued event to the transport: in order, in time if it is a gate, and in the end if it is not."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Callable

from ..blocking import settled
from ..protocol.resending import clipped_event
from ..protocol.verdicts import Forbidden, Unanswered, Verdict
from .backlog import Full, Queued
from .base import Attempt, Transport
from .batching import Batcher
from .retry_window import RetryWindow

log = logging.getLogger("openbox_governance")

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2.0
# However many events wait, about this many are tried each second while none gets through.
_TRIES_A_SECOND = 10
# An event that the other side fails on this often, while it takes others, is at fault itself.
_STRIKES = 5
# A fault that looks like an outage, such as a timeout, must also have lasted this long.
_SUSPICION_SECONDS = 600.0
# At close, an event whose turn comes after the time limit still gets half of this, and a run's end all of it.
LAST_CHANCE_SECONDS = 2.0
# Retries at close end after this long, even if `timeout_seconds` is longer.
RETRY_AT_CLOSE_SECONDS = 30.0


class _Strikes:
    """Counts an event's failures that other events did not share."""

    def __init__(self) -> None:
        self._count, self._first_at = 0, math.inf

    def is_out_after(self, fault: Unanswered) -> bool:
        self._count += 1
        self._first_at = min(self._first_at, time.monotonic())
        has_lasted = time.monotonic() - self._first_at >= _SUSPICION_SECONDS
        return self._count >= _STRIKES and (has_lasted or fault.retry == "while others fail too")


class Sender:
    """Its coroutines run on the outbox's loop. Other threads only read its counts."""

    def __init__(
        self,
        transport: Transport,
        timeout: float,
        fail_open: bool,
        on_fault: Callable[[str, Unanswered], None],
        batcher: Batcher | None,
    ) -> None:
        self.batcher = batcher
        self._transport, self._timeout, self._fail_open, self._on_fault = transport, timeout, fail_open, on_fault
        self.answers = 0
        # The last attempt met an outage, and nothing has been answered since.
        self.is_down = False
        # The runs of which an event stays on disk at close. Their later events must not overtake it.
        self.left_runs: set[str] = set()
        self._resting: set[Queued] = set()
        self._window = RetryWindow(timeout)
        self._closes_at = self._retries_end_at = math.inf

    async def ask(self, gate: Queued) -> Verdict:
        """One attempt, which includes the wait for the events that it must follow."""
        await self._clear_the_way(gate)
        return await self._attempt(gate)

    async def deliver(self, queued: Queued) -> Verdict:
        """Try until it is recorded. Raises if it is refused for good, or if the outbox closes first."""
        while (earlier := queued.waits_for()) is not None:
            await settled(earlier.landed)
        if queued.entry and not self.left_runs.isdisjoint((queued.run_id, queued.event.additions.parent_run_id)):
            raise Unanswered("an event that it must follow was left for the next process")
        if self.batcher and queued.fault is None:
            await self.batcher.linger(queued)
        pause, answers, strikes = FIRST_PAUSE_SECONDS, self.answers, _Strikes()
        while True:
            others_got_through, answers = self.answers > answers, self.answers
            try:
                async with self._window.turn(queued):
                    if self.batcher:
                        await self.batcher.sit_out(queued)
                    queued.attempt, queued.is_needed = self._next_attempt(queued), False
                    return await self._attempt(queued)
            except Unanswered as fault:
                if fault.retry == "without content" or (others_got_through and strikes.is_out_after(fault)):
                    if (clipped := clipped_event(queued.event, "it could not be recorded whole")) is None:
                        queued.is_refused = True
                        raise
                    queued.event, queued.was_clipped = clipped, True
                    continue
                # A revoked key or an expired certificate is no fault of the event's, so one on disk waits it out.
                queued.is_refused = fault.retry == "never" and (queued.entry is None or isinstance(fault, Forbidden))
                is_hopeless = fault.retry == "never" and self._closes_at < math.inf
                if queued.is_refused or is_hopeless or time.monotonic() >= self._retries_end_at:
                    raise
            await self._rest(queued, pause)
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)

    def begin_closing(self) -> float:
        """Returns the seconds after which every event must have landed."""
        now = time.monotonic()
        self._closes_at = now + self._timeout
        # An address that has never answered is more likely wrong than down, so it does not hold up the exit.
        self._retries_end_at = now + (min(self._timeout, RETRY_AT_CLOSE_SECONDS) if self.answers else 0)
        if self._resting and self.answers:
            log.warning("Waiting up to %g s for the last events to be recorded.", self._retries_end_at - now)
        self._window.lift()
        if self.batcher:
            self.batcher.begin_closing()
        self._wake_all()
        return self._timeout + min(self._timeout, LAST_CHANCE_SECONDS)

    def _next_attempt(self, queued: Queued) -> Attempt:
        extra = min(self._timeout, LAST_CHANCE_SECONDS) * (1 if queued.event.kind == "run_ended" else 0.5)
        extra *= queued.fault is None
        deadline = min(time.monotonic() + self._timeout, self._closes_at + extra)
        is_retry = queued.fault is not None
        return Attempt(deadline, is_gate=False, is_retry=is_retry, unfinished=queued.attempt.unfinished)

    async def _attempt(self, queued: Queued) -> Verdict:
        queued.is_on_its_way = True
        try:
            verdict = await self.batcher.lead(queued) if self.batcher and not self.left_runs else None
            verdict = verdict or await self._transport.evaluate(queued.event, queued.attempt)
        except Unanswered as fault:
            self.is_down = fault.may_pass
            if queued.fault is None:
                self._on_fault(queued.run_id, fault)
            queued.fault = fault.bare()
            raise
        finally:
            queued.is_on_its_way = False
            queued.end_attempt()
        self.answers += 1
        if self.is_down:
            self.is_down = False
            self._wake_all()
        return verdict

    async def _rest(self, queued: Queued, pause: float) -> None:
        pause = random.uniform(pause / 2, max(pause, 2 * len(self._resting) / _TRIES_A_SECOND))
        asked_for = queued.fault.retry_after if queued.fault else 0
        queued.hurry.clear()
        self._resting.add(queued)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(max(pause, asked_for), self._retries_end_at - time.monotonic())):
                    await queued.hurry.wait()
        finally:
            self._resting.discard(queued)

    def _wake_all(self) -> None:
        for queued in self._resting:
            if self._closes_at < math.inf or not (queued.fault and queued.fault.retry_after):
                queued.hurry.set()

    async def _clear_the_way(self, gate: Queued) -> None:
        """Wait for the events that a gate must follow, and raise if they cannot be recorded in its time.

        Under `fail_open` a verdict out of order is better than going ahead with none. So there they get only half of
        the time, and the gate is then sent without them.
        """
        try:
            await self.follow(gate)
        except Unanswered as fault:
            if not self._fail_open or gate.attempt.seconds_left <= 0:
                gate.fault, self.is_down = fault.bare(), self.is_down or fault.may_pass
                self._on_fault(gate.run_id, fault)
                raise

    async def follow(self, gate: Queued) -> None:
        """Hurry the events that a gate must follow, and raise the fault of one that does not get through."""
        attempt = gate.attempt
        for earlier in gate.after:
            if earlier.done() and isinstance(fault := earlier.exception(), Full):
                raise Full(f"an event that it must follow was dropped, because {fault}")
        half_time = attempt.began + self._timeout / 2
        while (front := gate.held_up_by()) is not None:
            front.is_needed = True
            front.hurry.set()
            is_cut_short = self._fail_open and not attempt.is_crowded
            try:
                async with asyncio.timeout((half_time if is_cut_short else attempt.deadline) - time.monotonic()):
                    await front.next_attempt_over()
            except TimeoutError:
                attempt.is_crowded |= front.attempt.is_crowded
                if is_cut_short and attempt.is_crowded:
                    continue
                raise self._transport.out_of_time(attempt) from None
            attempt.is_crowded |= front.attempt.is_crowded
            if not front.landed.done() and front.fault is not None and front.attempt.began >= attempt.began:
                raise front.fault.bare()
