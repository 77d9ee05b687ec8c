"""The outbox on disk: one private file for each event that the server has not acknowledged yet.

    STORE.outbox/KEY/name          the key's name on the server. KEY is a hash of the server's address and of the key
    STORE.outbox/KEY/PROCESS/N     an event. Its process holds a lock on the folder, which ends when the process does
    STORE.outbox/KEY/refused/      folders of events that the server would not take. Moved up, they are tried again

A file needs no turn at a lock, so a write never waits for another process, and removing it leaves no copy in a log.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from ..blocking import own_work
from ..protocol.events import GovernanceEvent
from .journal_files import (
    REFUSED,
    Entry,
    entries_in,
    listed,
    make_private,
    name_in,
    outbox_beside,
    process_folders,
    write_name,
    write_whole,
)

log = logging.getLogger("openbox_governance")

# What one process may hold. Other events than starts have half as much room again, so that a kept start gets its end.
MAX_ENTRIES = 10_000
MAX_BYTES = 64 * 2**20
# A longer write would be felt on the caller's event loop.
MAX_ENTRY_BYTES = 2**20


class Journal:
    """Any thread may use it. No method raises because of the disk."""

    def __init__(self, store: str, api_url: str, api_key: str) -> None:
        self.root = outbox_beside(store)
        self._server = _digest(api_url.rstrip("/"))
        self._home = self.root / f"{self._server}-{_digest(api_key)}"
        self._locks: dict[str, int] = {}
        self.after_fork()

    def after_fork(self) -> None:
        """The folders stay the parent's. A child that kept their locks would hide the parent's death."""
        for descriptor in self._locks.values():
            os.close(descriptor)
        self._locks = {}
        # Reentrant, because the collector may end a run at any point.
        self._lock = threading.RLock()
        self._own: str | None = None
        self._numbers = itertools.count()
        self._count = self._bytes = 0
        self._is_closed = self._has_warned = False

    @property
    def is_full(self) -> bool:
        return self._count >= MAX_ENTRIES or self._bytes >= MAX_BYTES

    def next_number(self) -> int:
        """An event's place in the order in which another process would deliver them."""
        return next(self._numbers)

    def write(self, number: int, event: GovernanceEvent, *, is_start: bool) -> Entry | None:
        """None if there is no room for it, or the disk does not take it."""
        room = 1 if is_start else 1.5
        if self._is_closed or self._count >= MAX_ENTRIES * room or self._bytes >= MAX_BYTES * room:
            return None
        try:
            content = json.dumps(event.to_wire(), separators=(",", ":")).encode()
        except (TypeError, ValueError, RecursionError):
            return None
        if len(content) > MAX_ENTRY_BYTES:
            return None
        try:
            with own_work():
                entry = Entry(self._own or self._make_own(), f"{number:012}", len(content))
                write_whole(entry.path, content)
        except OSError as fault:
            self._note(fault)
            return None
        self._add(1, entry.size)
        return entry

    def remove(self, entry: Entry) -> None:
        with contextlib.suppress(OSError), own_work():
            os.unlink(entry.path)
        self._add(-1, -entry.size)

    def set_aside(self, entry: Entry) -> str:
        """Keep it for a person, out of the way of the rest. Returns where it is."""
        self._add(-1, -entry.size)
        target = self._home / REFUSED / f"{os.path.basename(entry.folder)}-{REFUSED}" / entry.name
        try:
            with own_work():
                make_private(target.parent)
                os.utime(entry.path)  # its time there counts from now
                os.rename(entry.path, target)
        except OSError:
            return entry.path
        return str(target)

    def key_name(self) -> str | None:
        """The name of this key on the server, if some process has noted it."""
        return name_in(self._home)

    def note_key_name(self, name: str) -> None:
        with contextlib.suppress(OSError):
            write_name(self._home, name)

    def homes(self) -> list[Path]:
        """The folders of this key, and of the others that have had its name."""
        name, of_server = self.key_name(), [home for home in listed(self.root) if home.name.startswith(self._server)]
        return [home for home in of_server if home == self._home or (name and name_in(home) == name)]

    def adopt(self) -> Iterator[list[Entry]]:
        """Take over the folders that this agent's dead processes left, oldest first, for as long as there is room."""
        folders = [each for home in self.homes() for each in process_folders(home)]
        for folder in map(str, sorted(folders, key=lambda each: each.name)):
            if self.is_full or self._is_closed:
                return
            if entries := self._adopt(folder):
                self._add(len(entries), sum(entry.size for entry in entries))
                yield entries

    def close(self) -> None:
        """What is left stays for the next process."""
        was_closed, self._is_closed = self._is_closed, True
        with own_work():
            for folder in list(self._locks):
                self._release(folder)
        if self._count and not was_closed:
            log.warning(
                "Events that wait in %s: %d. The next process of this agent with this store delivers them.",
                self.root,
                self._count,
            )

    def _adopt(self, folder: str) -> list[Entry]:
        """It also removes a folder that has nothing more to deliver."""
        entries: list[Entry] = []
        with contextlib.suppress(OSError):
            with self._lock:
                was_held = folder in self._locks
                if folder == self._own or not (was_held or self._take(folder)):
                    return []
            if was_held and listed(Path(folder)):
                return []
            entries = entries_in(folder)
        if not entries:
            self._release(folder)
        return entries

    def _add(self, count: int, size: int) -> None:
        with self._lock:
            self._count += count
            self._bytes += size

    def _make_own(self) -> str:
        with self._lock:
            while self._own is None:
                folder = self._home / f"{time.time_ns():020}-{os.urandom(4).hex()}"
                make_private(folder)
                # Until it is locked, another process may take it for a dead one's.
                with contextlib.suppress(FileNotFoundError):
                    self._own = str(folder) if self._take(str(folder)) else None
            return self._own

    def _take(self, folder: str) -> bool:
        """False if a live process holds the folder."""
        descriptor = self._locks[folder] = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Another user could have written anything there, and it would be sent under our key.
            if os.stat(folder).st_uid != os.geteuid():
                raise PermissionError(f"{folder} belongs to another user")
        except OSError as fault:
            os.close(self._locks.pop(folder))
            if isinstance(fault, BlockingIOError):
                return False
            raise
        return True

    def _release(self, folder: str) -> None:
        if (descriptor := self._locks.pop(folder, None)) is not None:
            with contextlib.suppress(OSError):  # it is not empty
                os.rmdir(folder)
            os.close(descriptor)

    def _note(self, fault: OSError) -> None:
        if isinstance(fault, FileNotFoundError):
            self._own = None  # someone has removed the folder
        if not self._has_warned:
            self._has_warned = True
            log.warning("The outbox in %s cannot be written, so the policy server is asked: %s", self.root, fault)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12, person=b"openbox outbox").hexdigest()
