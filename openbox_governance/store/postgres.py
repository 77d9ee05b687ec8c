"""A store in PostgreSQL, which several replicas can share.

Nothing outlives a transaction in the server's session, so a pooler such as PgBouncer may stand in between.
"""

import contextlib
import functools
import hashlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psycopg

from ..blocking import own_work
from ..deadlines import before_waiting
from .database import READ_STEPS, BadData, Cursor, Deadlock, InUse, NotPermitted, StoreError, Unavailable, check_steps
from .postgres_connections import Connection, Pool, TimedOut, read_url

LANES = 16
MAX_CONNECTIONS = 16
# The limits for a caller with no deadline: to begin, lock or commit; for a statement; for an upgrade's step or VACUUM.
BUSY_SECONDS = 10
STATEMENT_SECONDS = 120
UPKEEP_SECONDS = 6 * 3600
# The server ends a writer that is silent for this long, which frees its locks. One that is only busy sends a pulse.
FROZEN_SECONDS = 3.0
# A writer leaves the queue for a lock after this long, and joins it again. So a frozen replica's other connections do
# not each take the lock in turn. It is longer than the server's usual `deadlock_timeout`.
TURN_SECONDS = 2.0
# The server gives a wait up this long before we would, which keeps the connection.
_MARGIN_SECONDS = 0.05

# Each statement sees what was committed before it, so a read after `lock` is current.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL openbox.checks_steps = 'on'"
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

# By SQLSTATE, or by its class.
_ERRORS: Mapping[str, type[StoreError]] = {
    "40P01": Deadlock,
    "42501": NotPermitted,
    "25006": Unavailable,  # read-only, after a failover
    "25P03": Unavailable,  # ended as frozen
    "25P04": Unavailable,  # the server's `transaction_timeout`
    "23": BadData,  # it breaks a constraint
    "54": BadData,  # too large for a row or an index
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

    def __init__(self, connection: Connection, lock_timeout: int) -> None:
        self._connection, self._lock_timeout = connection, lock_timeout
        self._locked: set[str] = set()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        try:
            return self._connection.execute(_translated(sql), parameters)
        except UnicodeEncodeError:
            raise psycopg.DataError("a text holds half of a surrogate pair") from None

    def lock(self, name: str) -> None:
        if name not in self._locked:
            key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
            if not self.execute("SELECT pg_try_advisory_xact_lock(?)", (key,)).fetchone()[0]:
                self._wait_for(key)
            self._locked.add(name)

    def _wait_for(self, key: int) -> None:
        end, first = before_waiting(BUSY_SECONDS) - _MARGIN_SECONDS, "SAVEPOINT turn"
        while True:
            turn = _milliseconds(min(TURN_SECONDS, end - time.monotonic()))
            sql = (
                f"{first}; SET LOCAL lock_timeout = {turn}; SELECT pg_advisory_xact_lock({key}); RELEASE turn; "
                f"SET LOCAL lock_timeout = {self._lock_timeout}"
            )
            try:
                self._connection.execute(sql.encode(), prepare=False)
                return
            except psycopg.errors.LockNotAvailable:
                if time.monotonic() >= end - _MARGIN_SECONDS:
                    raise
                first = "ROLLBACK TO turn"


class PostgresDatabase:
    is_local = False
    dialect: Mapping[str, str] = _DIALECT

    def __init__(self, url: str) -> None:
        settings = read_url(url)
        self.where = (
            f"postgresql://{settings.get('host', '')}:{settings.get('port', 5432)}/{settings.get('dbname', '')}"
        )
        waits = {"connect_timeout": BUSY_SECONDS // 2, "tcp_user_timeout": BUSY_SECONDS * 1000}
        self._pool = Pool(waits | settings | {"client_encoding": "UTF8"}, MAX_CONNECTIONS, BUSY_SECONDS)
        self.steps: str | None = None

    def write(self, *, durable: bool = False) -> contextlib.AbstractContextManager[_Transaction]:
        """Every transaction is durable. One whose commit was not answered raises `Unavailable`, yet may be kept."""
        return self._transaction(_WRITE, STATEMENT_SECONDS)

    def read(self) -> contextlib.AbstractContextManager[_Transaction]:
        return self._transaction(_READ, STATEMENT_SECONDS)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[_Transaction]:
        with self._transaction(_WRITE, UPKEEP_SECONDS) as tx:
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
        with self._transaction(_READ, UPKEEP_SECONDS) as tx:
            tx.execute("COMMIT")  # VACUUM cannot run inside a transaction
            tx.execute("VACUUM records, approvals, waiting_requests, paused, run_tools")

    def forget(self) -> None:
        """Autovacuum does this."""

    def close(self) -> None:
        self._pool.close()

    @contextlib.contextmanager
    def _transaction(self, begin: str, statement_seconds: float) -> Iterator[_Transaction]:
        deadline, begun_by = before_waiting(math.inf), before_waiting(BUSY_SECONDS)
        if self._pool.closed:
            raise StoreError(f"The store at {self.where} is closed.")
        if time.monotonic() >= deadline or not self._pool.take_slot(begun_by):
            raise Unavailable(f"The store at {self.where} is too busy.")
        connection, lock_timeout = None, _milliseconds(begun_by - time.monotonic() - _MARGIN_SECONDS)
        with own_work():
            try:
                # The limits and the check share a round trip with the statement that begins the transaction.
                sql = f"{begin}; {_limits(begin is _WRITE, lock_timeout, deadline)}"
                connection, cursor = self._begun(sql if self.steps is None else f"{sql}; {READ_STEPS}", begun_by)
                if self.steps is not None:
                    while cursor.nextset():
                        pass
                    check_steps(self, cursor.fetchone())
                has_deadline = deadline < math.inf
                connection.deadline, connection.patience = deadline, math.inf if has_deadline else statement_seconds
                if begin is _WRITE:
                    self._pool.keep_alive(connection)
                yield _Transaction(connection, lock_timeout)
                connection.patience = math.inf if has_deadline else BUSY_SECONDS
                connection.commit()
            except psycopg.Error as fault:
                if isinstance(fault, psycopg.errors.ReadOnlySqlTransaction) and connection is not None:
                    connection.discard()  # a new one may reach the new primary
                    self._pool.drop_idle()
                raise self._failure(fault) from None
            finally:
                if connection is not None:
                    connection.patience = BUSY_SECONDS
                self._pool.give_back(connection)

    def _begun(self, begin: str, deadline: float) -> tuple[Connection, psycopg.Cursor[Any]]:
        """A kept connection may have died with a restart. Nothing has run on it, so a new one can take its place."""
        kept = self._pool.take_idle()
        while True:
            connection = kept or self._pool.connect(deadline)
            connection.deadline, connection.patience = deadline, math.inf
            try:
                return connection, connection.execute(begin.encode(), prepare=False)
            except BaseException as fault:
                was_dead = kept is not None and connection.broken and isinstance(fault, psycopg.Error)
                connection.discard()
                if was_dead:
                    self._pool.drop_idle()
                if not was_dead or isinstance(fault, TimedOut):
                    raise
                kept = None

    def _failure(self, fault: psycopg.Error) -> StoreError:
        state = fault.sqlstate or ""
        usual = Unavailable if isinstance(fault, psycopg.OperationalError) else StoreError
        kind = BadData if isinstance(fault, psycopg.DataError) else _ERRORS.get(state) or _ERRORS.get(state[:2], usual)
        cause = fault.diag.message_primary or str(fault).partition("\n")[0]  # the rest may quote a row
        return kind(f"The store at {self.where} failed: {cause}. Check the database.")


def _limits(holds_locks: bool, lock_timeout: int, deadline: float) -> str:
    """What the server itself enforces, so that it does not go on for a client that is frozen or has given up."""
    silence = _milliseconds(FROZEN_SECONDS if holds_locks else STATEMENT_SECONDS)
    sql = f"SET LOCAL lock_timeout = {lock_timeout}; SET LOCAL idle_in_transaction_session_timeout = {silence}"
    if holds_locks:
        sql += f"; SET LOCAL tcp_user_timeout = {silence}"  # for a client that froze while it read a large result
    if deadline < math.inf:
        sql += f"; SET LOCAL statement_timeout = {_milliseconds(deadline - time.monotonic())}"
    return sql


def _milliseconds(seconds: float) -> int:
    """Within what the server takes. To it, 0 means no limit."""
    return int(min(max(seconds * 1000, 1), 2**31 - 1))


@functools.lru_cache(maxsize=512)
def _translated(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()
