"""A store in one SQLite file, shared safely by threads, processes and forks."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Mapping
from types import TracebackType

from .database import StoreError

MEMORY = ":memory:"
BUSY_SECONDS = 10.0

_open: weakref.WeakSet["SqliteDatabase"] = weakref.WeakSet()
_held_for_fork: list["SqliteDatabase"] = []


class _Connection(sqlite3.Connection):
    lanes = 1

    def lock(self, name: str) -> None:
        """A write transaction already holds the whole file."""


class SqliteDatabase:
    is_local = True
    # Only this exact spelling makes the key SQLite's own row id.
    dialect: Mapping[str, str] = {"integer_key": "INTEGER PRIMARY KEY", "compact": "WITHOUT ROWID", "id": "TEXT"}

    def __init__(self, path: str) -> None:
        self.where = path if path == MEMORY else os.path.abspath(os.path.expanduser(path))
        self._lock = threading.RLock()
        self._connection: _Connection | None = None
        self._closed = False
        self._file: os.stat_result | None = None
        _open.add(self)

    def write(self, *, durable: bool = False) -> "_Transaction":
        return _Transaction(self, "BEGIN IMMEDIATE", durable)

    def read(self) -> "_Transaction":
        return _Transaction(self, "BEGIN", False)

    def scrub(self) -> None:
        # The file is rebuilt, in case a row that moved between pages left a copy that `secure_delete` missed. Then the
        # write-ahead log, which holds old pages, is emptied. Neither can run inside a transaction.
        with _Transaction(self, "VACUUM", False) as connection:
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise StoreError(
                    f"Another program is reading {self.where}, so old copies of what was erased are still in its "
                    "files. Close that program and run this again."
                )

    def forget(self) -> None:
        with contextlib.suppress(StoreError), _Transaction(self, "PRAGMA busy_timeout = 0", False) as connection:
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _connect(self) -> _Connection:
        if self._closed:
            raise StoreError(f"The store at {self.where} is closed.")
        if self.where != MEMORY and not os.path.exists(self.where):
            # SQLite gives its side files the mode of this one. An existing file is never opened here, because
            # closing any descriptor would drop the locks that this process holds on it.
            os.makedirs(os.path.dirname(self.where), mode=0o700, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.where, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        # Not `sqlite3.connect`, which is hooked: the store is never judged, even when a tool reads it.
        connection = _Connection(self.where, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            # A commit logs whole pages, and a record is small. This takes effect only in a new file.
            connection.execute("PRAGMA page_size = 2048")
            _use_write_ahead_log(connection)
            connection.execute("PRAGMA synchronous = NORMAL")
            # Each checkpoint waits for the disk twice. At the default, that would be every 170 calls.
            connection.execute("PRAGMA wal_autocheckpoint = 8000")
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        if self.where != MEMORY:
            self._file = os.stat(self.where)
        return connection

    def _check_file(self) -> None:
        """SQLite would go on writing to a file that is gone, and trusting its cache of one that was overwritten."""
        if (known := self._file) is None or self._closed:
            return
        try:
            found = os.stat(self.where)
        except FileNotFoundError:
            found = None
        if found is None or found.st_ino != known.st_ino or (known.st_size and not found.st_size):
            raise StoreError(
                f"The store at {self.where} was deleted, emptied or replaced while it was open. Put the file back, "
                "or restart this program."
            )
        if self._connection is not None and (found.st_mtime_ns, found.st_size) != (known.st_mtime_ns, known.st_size):
            self._connection.execute("PRAGMA shrink_memory")
            self._file = found

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _failure(self, cause: BaseException) -> StoreError:
        return StoreError(f"The store at {self.where} failed: {cause}. Check the disk, the file and who else holds it.")


class _Transaction:
    __slots__ = ("_begin", "_database", "_durable")

    def __init__(self, database: SqliteDatabase, begin: str, durable: bool) -> None:
        self._database = database
        self._begin = begin
        self._durable = durable

    def __enter__(self) -> _Connection:
        database = self._database
        database._lock.acquire()
        try:
            database._check_file()
            connection = database._connection or database._connect()
            if self._durable:
                connection.execute("PRAGMA synchronous = FULL")
            connection.execute(self._begin)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return connection

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        database = self._database
        try:
            if (connection := database._connection) is not None:
                try:
                    if error is None:
                        connection.commit()
                finally:
                    if connection.in_transaction:
                        connection.rollback()
                    if self._durable:
                        connection.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as fault:
            raise database._failure(fault) from fault
        finally:
            database._lock.release()
        if isinstance(error, sqlite3.Error | OSError):
            raise database._failure(error) from error


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # Changing the journal mode does not wait for a lock, so processes that start together must retry.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as fault:
            if fault.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _before_fork() -> None:
    # A child inherits SQLite's belief that it holds file locks, but not the locks. So no connection may cross.
    for database in list(_open):
        database._lock.acquire()
        _held_for_fork.append(database)
        if database.where != MEMORY:
            database._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
