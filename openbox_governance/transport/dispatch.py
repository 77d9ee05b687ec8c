"""What becomes of a queued event: it is recorded, sent again as late, dropped, or left on disk."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ..protocol.resending import as_late, as_not_taken, clipped_event
from ..protocol.verdicts import RUN_HAS_ENDED, Outage, Unanswered, Verdict
from .backlog import Backlog, Full, Queued
from .journal_files import Entry
from .sender import Sender

if TYPE_CHECKING:
    from .journal import Journal

log = logging.getLogger("openbox_governance")

CLOSED = "this Governance is closed; build a new one"
_STARTS = ("prompt", "tool", "model", "operation")


class Dispatch:
    """Its coroutines run on the outbox's loop. `drop` counts an event that will never be recorded."""

    def __init__(
        self,
        sender: Sender,
        backlog: Backlog,
        journal: "Journal | None",
        drop: Callable[[object], None],
        *,
        fail_open: bool,
    ) -> None:
        self.backlog, self.drop = backlog, drop
        self._sender, self._journal, self._fail_open = sender, journal, fail_open
        self._batcher = sender.batcher

    def make_room(self, queued: Queued) -> None:
        """For an event that nobody waits for: on disk if there is one, and otherwise in memory. Raises `Full`."""
        event, journal, short = queued.event, self._journal, None
        # A heartbeat that outlived its process would be a lie.
        if journal is not None and not (event.kind == "note" and event.name == "alive"):
            queued.entry = journal.write(queued.number, event, is_start=False)
            if queued.entry is not None:
                return
            # It is sent whole. Only another process would have to make do with less.
            if (short := clipped_event(event, "it was too long for the outbox on disk")) is not None:
                queued.entry = journal.write(queued.number, short, is_start=False)
        try:
            self.backlog.reserve(queued)
        except Full:
            if queued.entry is None or short is None:
                raise
            queued.event = short

    async def carry_gate(self, gate: Queued) -> None:
        if self._batcher:
            self._batcher.add(gate, self.land)
        try:
            return self.land(gate, await self._sender.ask(gate))
        except asyncio.CancelledError:
            return self.land(gate, Unanswered(CLOSED))
        except Unanswered as fault:
            if gate.landed.done():
                return None
            if fault.may_pass:
                gate.event = as_late(gate.event, went_ahead=self._fail_open and isinstance(fault, Outage))
            elif fault.retry == "without content" and (attempt := as_not_taken(gate.event)) is not None:
                gate.event = attempt
            else:
                return self.land(gate, fault)
            answer = fault.bare()
        try:
            self.make_room(gate)  # first, because under `fail_open` the answer lets the action run
        except Full as full:
            gate.set_exception(answer)
            return self.land(gate, full)
        gate.set_exception(answer)
        return await self.carry(gate)

    async def carry(self, queued: Queued) -> None:
        if self._batcher:
            self._batcher.add(queued, self.land)
        try:
            self.land(queued, await self._sender.deliver(queued))
        except asyncio.CancelledError:
            self.land(queued, queued.fault or Unanswered("this Governance was closed before it could be sent"))
        except Unanswered as fault:
            self.land(queued, fault)

    def land(self, queued: Queued, outcome: Verdict | Unanswered) -> None:
        """Only the first call counts, since a batch lands an event ahead of the task that carries it."""
        if queued.landed.done():
            return
        if self._batcher:
            self._batcher.remove(queued)
        self.backlog.remove(queued)
        was_awaited = queued.attempt.is_gate and not queued.done()
        if queued.entry is not None:
            self._settle(queued, queued.entry, outcome)
        elif isinstance(outcome, Unanswered) and not was_awaited:
            self.drop(outcome)
        if isinstance(outcome, Verdict) and (queued.fault or queued.is_adopted) and _came_too_late(outcome):
            self.drop("its run was ended before it arrived")
        queued.after.clear()
        queued.attempt.unfinished = None
        queued.end_attempt()
        if not queued.done():
            _set(queued, outcome)
        queued.landed.set_result(None)

    def _settle(self, queued: Queued, entry: Entry, outcome: Verdict | Unanswered) -> None:
        """An entry goes only when the server has it. One that the server will never take is kept for a person."""
        assert self._journal is not None
        if isinstance(outcome, Unanswered) and not queued.is_refused:
            self._sender.left_runs.add(queued.run_id)
        elif isinstance(outcome, Unanswered):
            log.warning("The policy server refused an event, which is kept in %s.", self._journal.set_aside(entry))
            self.drop(outcome)
        elif queued.was_clipped and queued.event.kind in _STARTS:
            where = self._journal.set_aside(entry)
            log.warning("The policy server took a start only without its content, which is kept in %s.", where)
        else:
            self._journal.remove(entry)


def _came_too_late(verdict: Verdict) -> bool:
    return verdict.reason == RUN_HAS_ENDED and not verdict.additions.on_record


def _set(future: Future[Verdict], outcome: Verdict | Unanswered) -> None:
    if isinstance(outcome, Unanswered):
        future.set_exception(outcome.bare())
    else:
        future.set_result(outcome)
