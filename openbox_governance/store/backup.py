"""A backup of a SQLite store, taken while others use it."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

from .database import StoreError
from .sqlite_connection import Connection
from .store import open_as_it_is


def back_up(address: str, path: Path) -> None:
    """Write one moment of the store to a new, private file, which gets its name only once it is whole."""
    if "://" in address:
        raise StoreError("`store backup` is for a SQLite store. Back up a PostgreSQL store with pg_dump.")
    # SQLite would play a log that was left there into the new file.
    if taken := [name for name in (f"{path}", f"{path}-wal") if os.path.lexists(name)]:
        raise StoreError(f"{taken[0]} exists, and a backup replaces no file. Give a new name.")
    try:
        with open_as_it_is(address) as store, tempfile.TemporaryDirectory(prefix=".backup-", dir=path.parent) as folder:
            (partial := Path(folder, "partial")).touch(0o600)
            with contextlib.closing(Connection(partial)) as copy, store.read() as source:
                assert isinstance(source, Connection)
                source.backup(copy)
            partial.rename(path)
    except (OSError, sqlite3.Error) as fault:
        cause = fault.strerror if isinstance(fault, OSError) else fault
        raise StoreError(f"The backup cannot be written to {path}: {cause}.") from None
