"""A store in one SQLite file, shared safely by threads, processes and forks."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any

from ..deadlines import AT_ONCE, WouldWait, before_waiting, by
from . import sqlite_connection
from .database import READ_STEPS, BadData, Expected, InUse, StoreError, Unavailable, check_steps
from .sqlite_connection import DIALECT, MEMORY, Connection

BUSY_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 0.02
_BEGIN_READING = "BEGIN"

_open: weakref.WeakSet["SqliteDatabase"] = weakref.WeakSet()
_held_for_fork: list["SqliteDatabase"] = []


class SqliteDatabase:
    is_local = True
    dialect: Mapping[str, str] = DIALECT

    def __init__(self, path: str, *, read_only: bool = False) -> None:
        self.where = path if path == MEMORY else os.path.abspath(os.path.expanduser(path))
        self.steps: str | None = None
        self._read_only = read_only
        self._immutable = False
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._closed = False
        self._file: os.stat_result | None = None
        _open.add(self)

    def write(self, *, durable: bool = False, events: Sequence[Expected] = ()) -> "_Transaction":
        return _Transaction(self, "BEGIN IMMEDIATE", durable)

    def read(self) -> "_Transaction":
        return _Transaction(self, _BEGIN_READING, False)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with self.read() as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[Connection]:
        with self._lock:
            self._disconnect()
            try:
                if (connection := sqlite_connection.connect_exclusive(self.where)) is None:
                    raise InUse(
                        f"The store at {self.where} needs an upgrade, and another process has it open, probably one "
                        "of an older version. Stop that process and try again, or use another store."
                    )
                with contextlib.closing(connection):
                    yield connection
                    connection.commit()
            except sqlite3.Error as fault:
                raise self._failure(fault) from fault

    def scrub(self) -> None:
        # The file is rebuilt, in case a row that moved between pages left a copy that `secure_delete` missed. Then the
        # write-ahead log, which holds old pages, is emptied. Neither can run inside a transaction.
        with _Transaction(self, "VACUUM", False) as connection:
            for _ in _tries():
                if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    return
        raise StoreError(
            f"Another program is reading {self.where}, so old copies of what was erased are still in its "
            "files. Close that program and run this again."
        )

    def forget(self) -> None:
        with contextlib.suppress(StoreError, WouldWait):
            by(AT_ONCE, self._empty_log)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def _empty_log(self) -> None:
        with _Transaction(self, "PRAGMA wal_checkpoint(TRUNCATE)", False):
            pass

    def _connect(self) -> Connection:
        if self._closed:
            raise StoreError(f"The store at {self.where} is closed.")
        if self._read_only:
            self._immutable = not sqlite_connection.is_writable(self.where) and not sqlite_connection.has_log(
                self.where
            )
            connection = sqlite_connection.connect_read_only(self.where, immutable=self._immutable)
        else:
            connection = sqlite_connection.connect(self.where)
        try:
            # An upgrade needs the file to itself, so one can have happened only while there was no connection.
            if self.steps is not None:
                check_steps(self, connection.execute(READ_STEPS).fetchone())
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
            if self._immutable:
                raise StoreError(f"The store at {self.where} was written to while it was being read. Try again.")
            self._connection.execute("PRAGMA shrink_memory")
            self._file = found

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _failure(self, cause: BaseException) -> StoreError:
        kind = BadData if isinstance(cause, sqlite3.DataError | sqlite3.IntegrityError) else StoreError
        return kind(f"The store at {self.where} failed: {cause}. Check the disk, the file and who else holds it.")


class _Transaction:
    __slots__ = ("_begin", "_database", "_durable")

    def __init__(self, database: SqliteDatabase, begin: str, durable: bool) -> None:
        self._database = database
        self._begin = begin
        self._durable = durable

    def __enter__(self) -> Connection:
        """We wait here and not inside SQLite, so that the connection stays free for readers and waits can be cut."""
        if (connection := self._try_to_begin(0)) is not None:
            return connection
        for _ in _tries():
            if (connection := self._try_to_begin(_LONGEST_PAUSE_SECONDS)) is not None:
                return connection
        raise Unavailable(
            f"The store at {self._database.where} failed: database is locked. Check who else holds the file."
        )

    def _try_to_begin(self, patience: float) -> Connection | None:
        database = self._database
        if not database._lock.acquire(timeout=patience):
            return None
        try:
            database._check_file()
            connection = database._connection or database._connect()
            if self._durable:
                connection.execute("PRAGMA synchronous = FULL")
            connection.execute(self._begin)
            if self._begin is _BEGIN_READING:
                connection.execute("PRAGMA schema_version")  # takes the read lock, which BEGIN alone does not
        except BaseException as error:
            if sqlite_connection.is_busy(error):
                self.__exit__(WouldWait, WouldWait(), None)
                return None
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


def _tries() -> Iterator[None]:
    """Yields once for each try, with pauses that grow, until the deadline."""
    deadline, pause = before_waiting(BUSY_SECONDS), 0.0005
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        yield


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
