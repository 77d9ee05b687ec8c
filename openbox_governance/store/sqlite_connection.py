"""The three ways to connect to a SQLite file: shared with others, to read only, and alone."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from .database import Cache

MEMORY = ":memory:"
# The triggers that refuse format-1 processes name this function, and only our connections define it. SQLite's error
# for the others is "no such function: " and the name, which is why the name is a sentence. Stores hold it, so it stays.
FORMAT_2_FUNCTION = "format 2. The store was upgraded, so upgrade openbox-governance and restart this process"

DIALECT = {
    # Only this exact spelling makes the key SQLite's own row id.
    "integer_key": "INTEGER PRIMARY KEY",
    "compact": "WITHOUT ROWID",
    "id": "TEXT",
    "find_settings": "SELECT 1 FROM sqlite_master WHERE name = 'settings'",
    "define_refusal": "",
    # The function is never called. A statement that would fire the trigger cannot be compiled without it.
    "refuse_format_1": f'WHEN 0 BEGIN SELECT "{FORMAT_2_FUNCTION}"(); END',
}


class Connection(sqlite3.Connection):
    """Made directly, because `sqlite3.connect` is hooked: the store is never judged, even when a tool reads it."""

    lanes = 1
    cache: Cache | None = None
    defer = sqlite3.Connection.execute

    def lock(self, name: str) -> None:
        """A write transaction already holds the whole file."""


def connect(path: str) -> Connection:
    """Makes the file if it is missing. The connection holds a shared lock on it until it is closed."""
    if path != MEMORY and not os.path.exists(path):
        # SQLite gives its side files the mode of this one. An existing file is never opened here, because
        # closing any descriptor would drop the locks that this process holds on it.
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    with _opening(path) as connection:
        # A commit logs whole pages, and a record is small. This takes effect only in a new file.
        connection.execute("PRAGMA page_size = 2048")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        # Each checkpoint waits for the disk twice. At the default, that would be every 170 calls.
        connection.execute("PRAGMA wal_autocheckpoint = 8000")
        connection.execute("PRAGMA secure_delete = ON")
    return connection


def connect_read_only(path: str, *, immutable: bool) -> Connection:
    """With `immutable`, SQLite takes no lock and makes no side files, so it can read from a read-only folder."""
    with _opening(f"{Path(path).as_uri()}?immutable={int(immutable)}", uri=True) as connection:
        connection.execute("PRAGMA query_only = ON")
    return connection


def connect_exclusive(path: str) -> Connection | None:
    """Inside a write transaction, with every other connection locked out. None if another has the file open."""
    try:
        with _opening(path) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as fault:
        if is_busy(fault):
            return None
        raise
    return connection


def is_writable(path: str) -> bool:
    """Writing needs the folder too, for the write-ahead log, unless another process has already made the log."""
    path = os.path.realpath(path)
    return os.access(path, os.W_OK) and (has_log(path) or os.access(os.path.dirname(path), os.W_OK))


def has_log(path: str) -> bool:
    return os.path.exists(f"{os.path.realpath(path)}-wal")


@contextlib.contextmanager
def _opening(target: str, *, uri: bool = False) -> Iterator[Connection]:
    """A new connection, which is closed if setting it up fails. It never waits for a lock: its caller tries again."""
    connection = Connection(target, timeout=0, isolation_level=None, check_same_thread=False, uri=uri)
    try:
        connection.create_function(FORMAT_2_FUNCTION, 0, int)
        connection.execute("PRAGMA trusted_schema = ON")  # the usual default, without which a trigger cannot name it
        yield connection
    except BaseException:
        connection.close()
        raise


def is_busy(fault: BaseException) -> bool:
    return getattr(fault, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
