"""A store in PostgreSQL, which several replicas can share.

Nothing outlives a transaction in the server's session, so a pooler such as PgBouncer may stand in between.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import psycopg

from ..blocking import own_work
from ..deadlines import before_waiting, shared_deadline
from . import postgres_read_ahead as read_ahead
from .database import (
    READ_STEPS,
    BadData,
    Cache,
    Deadlock,
    Expected,
    InUse,
    NotPermitted,
    StoreError,
    Unavailable,
    check_steps,
)
from .postgres_connections import Connection, Pool
from .postgres_pipeline import Results, Statement
from .postgres_transaction import MARGIN_SECONDS, PostgresTransaction, lock_timeout, milliseconds, turn_until
from .postgres_url import read_url

MAX_CONNECTIONS = 16
# The limits for a caller with no deadline: to begin, lock or commit; for a statement; for an upgrade's step or VACUUM.
BUSY_SECONDS = 10
STATEMENT_SECONDS = 120
UPKEEP_SECONDS = 6 * 3600
# The server ends a writer that is silent for this long, which frees its locks. One that is only busy sends a pulse.
FROZEN_SECONDS = 3.0
# How long a transaction that callers share waits for a lock. It is well under the server's usual `deadlock_timeout`,
# so in a deadlock it gives way first.
SHARED_LOCK_SECONDS = 0.25
# Groups of events meet their accounts in any order. Once two have blocked each other, they queue for accounts for this
# long. Until then they do not, so that limits with an account for each customer stay parallel.
QUEUE_SECONDS = 600

# Each statement sees what was committed before it, so a read after `lock` is current.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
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
        self._queue_until = 0.0

    def write(
        self, *, durable: bool = False, events: Sequence[Expected] = ()
    ) -> contextlib.AbstractContextManager[PostgresTransaction]:
        """Every transaction is durable. One whose commit was not answered raises `Unavailable`, yet may be kept."""
        return self._transaction(_WRITE, STATEMENT_SECONDS, events)

    def read(self) -> contextlib.AbstractContextManager[PostgresTransaction]:
        return self._transaction(_READ, STATEMENT_SECONDS)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        deadline = before_waiting(BUSY_SECONDS)
        statements = [*self._opening(_READ, deadline - time.monotonic() - MARGIN_SECONDS, deadline), (sql, parameters)]
        with self._begun(lambda: [*statements, ("COMMIT", ())], deadline) as (_, results):
            return results.of(-2).fetchall()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[PostgresTransaction]:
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
    def _transaction(
        self, begin: str, statement_seconds: float, events: Sequence[Expected] = ()
    ) -> Iterator[PostgresTransaction]:
        shared = shared_deadline()
        deadline, begun_by = shared or before_waiting(math.inf), shared or before_waiting(BUSY_SECONDS)
        lock_seconds = min(begun_by - time.monotonic() - MARGIN_SECONDS, SHARED_LOCK_SECONDS if shared else math.inf)
        ahead = read_ahead.statements(events) if events else []
        takes_turns = bool(ahead) and not shared

        def first_statements() -> list[Statement]:
            if not takes_turns:
                return [*self._opening(begin, lock_seconds, deadline), *ahead]
            turn = turn_until(begun_by - MARGIN_SECONDS)
            return [*self._opening(begin, turn, deadline), ahead[0], lock_timeout(lock_seconds), ahead[1]]

        with self._begun(first_statements, begun_by, takes_turns=takes_turns) as (connection, results):
            cache: Cache | None = None
            if ahead:
                cache = read_ahead.cache_of(results.of(-3 if takes_turns else -2).fetchall(), results.of(-1).fetchall())
            has_deadline = deadline < math.inf
            connection.deadline, connection.patience = deadline, math.inf if has_deadline else statement_seconds
            if begin is _WRITE:
                self._pool.keep_alive(connection)
            queue = len(events) > 1 and time.monotonic() < self._queue_until
            tx = PostgresTransaction(connection, cache, lock_seconds, is_shared=bool(shared), queue_for_accounts=queue)
            try:
                yield tx
            except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                if len(events) > 1 and tx.accounts > 1:
                    self._queue_until = time.monotonic() + QUEUE_SECONDS
                raise
            connection.patience = math.inf if has_deadline else BUSY_SECONDS
            tx.commit()

    def _opening(self, begin: str, lock_seconds: float, deadline: float) -> list[Statement]:
        opening = [(begin, ()), _limits(begin is _WRITE, lock_seconds, deadline)]
        return opening if self.steps is None else [*opening, (READ_STEPS, ())]

    @contextlib.contextmanager
    def _begun(
        self, statements: Callable[[], list[Statement]], deadline: float, *, takes_turns: bool = False
    ) -> Iterator[tuple[Connection, Results]]:
        """A connection on which these statements have run. They begin with those of `_opening`."""
        if self._pool.closed:
            raise StoreError(f"The store at {self.where} is closed.")
        if time.monotonic() >= deadline or not self._pool.take_slot(deadline):
            raise Unavailable(f"The store at {self.where} is too busy.")
        connection = None
        with own_work():
            try:
                connection, results = self._pool.begin(statements(), deadline)
                while takes_turns and results.lacks_a_lock and time.monotonic() < deadline - 2 * MARGIN_SECONDS:
                    connection.run([("ROLLBACK", ())])
                    results = connection.run(statements())
                if self.steps is not None:
                    check_steps(self, results.of(2).fetchone())
                results.check()
                yield connection, results
            except psycopg.Error as fault:
                if isinstance(fault, psycopg.errors.ReadOnlySqlTransaction) and connection is not None:
                    connection.discard()  # a new one may reach the new primary
                    self._pool.drop_idle()
                raise self._failure(fault) from None
            finally:
                if connection is not None:
                    connection.patience = BUSY_SECONDS
                self._pool.give_back(connection)

    def _failure(self, fault: psycopg.Error) -> StoreError:
        state = fault.sqlstate or ""
        usual = Unavailable if isinstance(fault, psycopg.OperationalError) else StoreError
        kind = BadData if isinstance(fault, psycopg.DataError) else _ERRORS.get(state) or _ERRORS.get(state[:2], usual)
        cause = fault.diag.message_primary or str(fault).partition("\n")[0]  # the rest may quote a row
        return kind(f"The store at {self.where} failed: {cause}. Check the database.")


def _limits(holds_locks: bool, lock_seconds: float, deadline: float) -> Statement:
    """What the server itself enforces, so that it does not go on for a client that is frozen or has given up."""
    silence = milliseconds(FROZEN_SECONDS if holds_locks else STATEMENT_SECONDS)
    limits = {"lock_timeout": milliseconds(lock_seconds), "idle_in_transaction_session_timeout": silence}
    if holds_locks:
        limits["tcp_user_timeout"] = silence  # for a client that froze while it read a large result
        limits["openbox.checks_steps"] = "on"
    if deadline < math.inf:
        limits["statement_timeout"] = milliseconds(deadline - time.monotonic())
    return "SELECT " + ", ".join([f"set_config('{name}', ?, true)" for name in limits]), list(limits.values())
