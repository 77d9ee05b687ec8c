"""Delivers the events that this agent's dead processes left in the outbox on disk."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable

from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Unanswered
from .backlog import Queued
from .base import Attempt
from .dispatch import Dispatch
from .journal import Journal
from .journal_files import Entry
from .leftovers import delete_old_refused, warn_of_stranded

log = logging.getLogger("openbox_governance")

# How many files are read before the loop's other work gets a turn.
_AT_A_TIME = 100
_LEFTOVERS_SECONDS = 3600.0


class _Order:
    """One line for each run with its sub-agents, so that an event which is stuck holds up no other run."""

    def __init__(self) -> None:
        self._top_of: dict[str, str] = {}
        self._last_in: dict[str, Queued] = {}

    def queue(self, event: GovernanceEvent) -> Queued:
        above = event.additions.parent_run_id or event.run_id
        top = self._top_of.setdefault(event.run_id, self._top_of.get(above, above))
        after = [self._last_in[top]] if top in self._last_in else []
        queued = self._last_in[top] = Queued(event, after, Attempt(time.monotonic(), is_gate=False))
        return queued


class Recovery:
    """An agent is a server and a key's name. `ask_key_name` asks the server for that name."""

    def __init__(
        self, journal: Journal, ask_key_name: Callable[[Attempt], Awaitable[str | None]], timeout: float
    ) -> None:
        self.journal, self._ask_key_name, self._timeout = journal, ask_key_name, timeout
        self._has_no_name = False
        self._saw_leftovers_at = -math.inf

    async def deliver(self, dispatch: Dispatch) -> None:
        """One look at the disk. It ends when all that it found has landed."""
        async with asyncio.TaskGroup() as carried:
            await self._adopt(dispatch, carried)
            # Only the name can show that another key's events are ours, or ours a later key's.
            if self.journal.key_name() is None and not self._has_no_name and await self._learn_key_name():
                await self._adopt(dispatch, carried)
            if time.monotonic() - self._saw_leftovers_at >= _LEFTOVERS_SECONDS:
                self._saw_leftovers_at = time.monotonic()
                delete_old_refused(self.journal.root)
                warn_of_stranded(self.journal.root, self.journal.homes())

    async def _learn_key_name(self) -> bool:
        with contextlib.suppress(Unanswered):
            if name := await self._ask_key_name(Attempt(time.monotonic() + self._timeout, is_gate=False)):
                self.journal.note_key_name(name)
                return True
            self._has_no_name = True
        return False

    async def _adopt(self, dispatch: Dispatch, carried: asyncio.TaskGroup) -> None:
        order = _Order()
        for entries in self.journal.adopt():
            for count, entry in enumerate(entries, 1):
                if (queued := self._queue(entry, order, dispatch)) is not None:
                    carried.create_task(dispatch.carry(queued))
                if count % _AT_A_TIME == 0:
                    await asyncio.sleep(0)

    def _queue(self, entry: Entry, order: _Order, dispatch: Dispatch) -> Queued | None:
        if (event := entry.read()) is None:
            log.warning("An event on disk cannot be read. It is kept in %s.", self.journal.set_aside(entry))
            dispatch.drop("its file is damaged")
            return None
        queued = order.queue(event)
        queued.entry, queued.is_adopted = entry, True
        dispatch.backlog.add(queued)
        return queued
