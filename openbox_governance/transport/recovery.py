"""Delivers the events that this agent's dead processes left in the outbox on disk."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from ..protocol.verdicts import Unanswered
from .backlog import Queued
from .base import Attempt
from .dispatch import Dispatch
from .journal import Journal
from .journal_files import Entry

log = logging.getLogger("openbox_governance")

# How many files are read before the loop's other work gets a turn.
_AT_A_TIME = 100


class Recovery:
    """An agent is a server and a key's name. `ask_key_name` asks the server for that name."""

    def __init__(
        self, journal: Journal, ask_key_name: Callable[[Attempt], Awaitable[str | None]], timeout: float
    ) -> None:
        self.journal, self._ask_key_name, self._timeout = journal, ask_key_name, timeout

    async def deliver(self, dispatch: Dispatch) -> None:
        """One look at the disk. It ends when all that it found has landed."""
        async with asyncio.TaskGroup() as carried:
            await self._adopt(dispatch, carried)
            # Only the name can show that another key's events are ours, or ours a later key's.
            if self.journal.key_name() is None and await self._learn_key_name():
                await self._adopt(dispatch, carried)

    async def _learn_key_name(self) -> bool:
        with contextlib.suppress(Unanswered):
            if name := await self._ask_key_name(Attempt(time.monotonic() + self._timeout, is_gate=False)):
                self.journal.note_key_name(name)
                return True
        return False

    async def _adopt(self, dispatch: Dispatch, carried: asyncio.TaskGroup) -> None:
        last_of: dict[str | None, Queued] = {}
        for entries in self.journal.adopt():
            for count, entry in enumerate(entries, 1):
                if (queued := self._queue(entry, last_of, dispatch)) is not None:
                    carried.create_task(dispatch.carry(queued))
                if count % _AT_A_TIME == 0:
                    await asyncio.sleep(0)

    def _queue(self, entry: Entry, last_of: dict[str | None, Queued], dispatch: Dispatch) -> Queued | None:
        """Each event follows the one before it in its run, and a sub-agent's start follows its parent's events."""
        if (event := entry.read()) is None:
            log.warning("An event on disk cannot be read. It is kept in %s.", self.journal.set_aside(entry))
            dispatch.drop("its file is damaged")
            return None
        after = [last_of[each] for each in (event.additions.parent_run_id, event.run_id) if each in last_of]
        queued = last_of[event.run_id] = Queued(event, after, Attempt(time.monotonic(), is_gate=False))
        queued.entry = entry
        dispatch.backlog.add(queued)
        return queued
