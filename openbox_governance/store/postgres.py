"""A store in PostgreSQL, which several replicas can share."""

import contextlib
import functools
import hashlib
import os
import re
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ..blocking import own_work
from ..deadlines import before_waiting
from .database import READ_STEPS, Cursor, Deadlock, InUse, NotPermitted, StoreError, check_steps

LANES = 16
MAX_CONNECTIONS = 16
BUSY_SECONDS = 10

_open: weakref.WeakSet["PostgresDatabase"] = weakref.WeakSet()
# Closing a connection in a forked child would close it for the parent, so the child keeps them, unused.
_inherited: list[object] = []


_ERRORS: Mapping[type[psycopg.Error], type[StoreError]] = {
    psycopg.errors.DeadlockDetected: Deadlock,
    psycopg.errors.InsufficientPrivilege: NotPermitted,
}
_DIALECT = {
    "integer_key": "BIGINT PRIMARY KEY",
    "compact": "",
    # Ids are looked up by range, which needs byte order.
    "id": 'TEXT COLLATE "C"',
    # Not `to_regclass`, whose cache can miss a table that another replica made while this one waited for a lock.
    "find_settings": "SELECT 1 FROM pg_class WHERE relname = 'settings' AND pg_table_is_visible(oid)",
    "define_refusal": (
        "CREATE OR REPLACE FUNCTION refuse_format_1() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION "
        "'it was upgraded to format 2, so upgrade openbox-governance and restart this process'; END $$"
    ),
    "refuse_format_1": (
        "WHEN (current_setting('openbox.checks_steps', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION refuse_format_1()"
    ),
}


class _Transaction:
    lanes = LANES

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._locked: set[str] = set()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        return self._connection.execute(_translated(sql), parameters)

    def lock(self, name: str) -> None:
        if name not in self._locked:
            key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
            self.execute("SELECT pg_advisory_xact_lock(?)", (key,))
            self._locked.add(name)


class PostgresDatabase:
    is_local = False
    dialect: Mapping[str, str] = _DIALECT

    def __init__(self, url: str) -> None:
        settings = _read_url(url)
        self.where = (
            f"postgresql://{settings.get('host', '')}:{settings.get('port', 5432)}/{settings.get('dbname', '')}"
        )
        waits = {"connect_timeout": BUSY_SECONDS, "tcp_user_timeout": BUSY_SECONDS * 1000}
        self._settings: dict[str, Any] = waits | settings | {"client_encoding": "UTF8"}
        self.steps: str | None = None
        self._closed = False
        self._reset()
        _open.add(self)

    def write(self, *, durable: bool = False) -> contextlib.AbstractContextManager[_Transaction]:
        # Each statement sees what was committed before it, so a read after `lock` is current. All are durable.
        return self._transaction("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL openbox.checks_steps = 'on'")

    def read(self) -> contextlib.AbstractContextManager[_Transaction]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[_Transaction]:
        with self.write() as tx:
            try:
                tx.lock("schema")
                # Every transaction begins by reading `settings`, so this waits for those under way and holds new ones.
                tx.execute("LOCK TABLE settings IN ACCESS EXCLUSIVE MODE")
                yield tx
            except psycopg.errors.LockNotAvailable:
                raise InUse(
                    f"The store at {self.where} needs an upgrade, and a long transaction, such as a backup, holds its "
                    "tables. Nothing was changed. Try again when that has ended."
                ) from None

    def scrub(self) -> None:
        """Frees the old rows for reuse. The server's write-ahead log and backups are beyond our reach."""
        with self._transaction("VACUUM records, approvals, paused", checked=False):
            pass

    def forget(self) -> None:
        """Autovacuum does this."""

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def _reset(self) -> None:
        self._idle: list[psycopg.Connection[Any]] = []
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)

    def _drop_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextlib.contextmanager
    def _transaction(self, begin: str, *, checked: bool = True) -> Iterator[_Transaction]:
        deadline = before_waiting(BUSY_SECONDS)
        if self._closed or not self._slots.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise StoreError(f"The store at {self.where} is {'closed' if self._closed else 'too busy'}.")
        connection = None
        try:
            with own_work():
                checked = checked and self.steps is not None
                # The check shares a round trip with the statement that begins the transaction.
                cursor = self._begun(f"{begin}; {READ_STEPS}" if checked else begin)
                connection = cursor.connection
                if checked:
                    while cursor.nextset():
                        pass
                    check_steps(self, cursor.fetchone())
                yield _Transaction(connection)
                connection.commit()
        except psycopg.Error as fault:
            cause = fault.diag.message_primary or str(fault).partition("\n")[0]  # the rest may quote a row
            kind = _ERRORS.get(type(fault), StoreError)
            raise kind(f"The store at {self.where} failed: {cause}. Check the database.") from None
        finally:
            if connection is not None:
                self._give_back(connection)
            self._slots.release()

    def _begun(self, begin: str) -> psycopg.Cursor[Any]:
        """A kept connection may have died with a restart. Nothing has run on it, so a new one can take its place."""
        with contextlib.suppress(IndexError):
            kept = self._idle.pop()
            try:
                return kept.execute(begin)
            except BaseException as fault:
                is_dead = kept.broken and isinstance(fault, psycopg.Error)
                kept.close()
                if not is_dead:
                    raise
                self._drop_idle()
        connection = psycopg.connect(**self._settings, autocommit=True)
        try:
            # A replica that hangs while it holds a lane must not stop the others for long.
            connection.execute(
                f"SET lock_timeout = '{BUSY_SECONDS}s'; SET idle_in_transaction_session_timeout = '{BUSY_SECONDS * 3}s'"
            )
            return connection.execute(begin)
        except BaseException:
            connection.close()
            raise

    def _give_back(self, connection: psycopg.Connection[Any]) -> None:
        with contextlib.suppress(psycopg.Error):
            connection.rollback()
        if self._closed or connection.info.transaction_status is not psycopg.pq.TransactionStatus.IDLE:
            connection.close()
        else:
            self._idle.append(connection)


def _read_url(url: str) -> dict[str, Any]:
    with contextlib.suppress(psycopg.Error, UnicodeError):  # the message may quote the password
        settings = conninfo_to_dict(url)
        # A bare @ or / in a password moves a part of it into the fields that messages show.
        shown = f"{settings.get('host')}{settings.get('dbname')}"
        if "@" not in shown and re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
            return settings
    raise StoreError(
        "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with the password percent-encoded."
    )


@functools.lru_cache(maxsize=512)
def _translated(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


def _after_fork() -> None:
    for database in _open:
        _inherited.append(database._idle)
        database._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
