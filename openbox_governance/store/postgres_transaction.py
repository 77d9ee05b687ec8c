"""A PostgreSQL transaction that makes few round trips: a write waits, and travels with the next read or the commit."""

import time
from collections.abc import Sequence
from typing import Any

import psycopg

from ..deadlines import before_waiting
from .database import Cache, Cursor
from .postgres_connections import Connection
from .postgres_pipeline import Statement
from .postgres_read_ahead import LANES, lock_key
from .records import lane_lock

# A writer leaves the queue for a lock after this long, and joins it again. So a frozen replica's other connections do
# not each take the lock in turn. It is longer than the server's usual `deadlock_timeout`.
TURN_SECONDS = 2.0
# The server gives a wait up this long before we would, which keeps the connection.
MARGIN_SECONDS = 0.05

_LOCK = "SELECT pg_advisory_xact_lock(?)"
# Bounds the memory that waiting writes hold.
_MOST_WAITING = 1000


class PostgresTransaction:
    """`lock_seconds` is its limit on a wait for a lock. One that `is_shared` waits only once, and not in turns.

    Of the transactions that `queue_for_accounts`, only one at a time holds any account.
    """

    lanes = LANES

    def __init__(
        self,
        connection: Connection,
        cache: Cache | None,
        lock_seconds: float,
        *,
        is_shared: bool,
        queue_for_accounts: bool,
    ) -> None:
        self._connection, self.cache, self._lock_seconds = connection, cache, lock_seconds
        self._is_shared, self._queue_for_accounts = is_shared, queue_for_accounts
        # How many it has locked, or tried to.
        self.accounts = 0
        self._locked = set(map(lane_lock, cache.lanes)) if cache else set()
        self._waiting: list[Statement] = []
        self._fault: Exception | None = None

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        statements, self._waiting = [*self._waiting, (sql, parameters)], []
        try:
            return self._connection.run(statements).of(-1)
        except Exception as fault:
            self._fault = self._fault or fault
            raise

    def commit(self) -> None:
        """Raises if any statement has failed, even one whose error was caught: other writes were lost with it."""
        if self._fault is not None:
            raise self._fault
        self.execute("COMMIT")

    def defer(self, sql: str, parameters: Sequence[Any] = (), /) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append((sql, parameters))
        else:
            self.execute(sql, parameters)

    def lock(self, name: str) -> None:
        if name in self._locked:
            return
        if name.startswith("account "):
            self.accounts += 1
            if self._queue_for_accounts:
                self.lock("accounts")
        key = lock_key(name)
        if self._is_shared:
            self.defer(_LOCK, (key,))
        elif not self.execute("SELECT pg_try_advisory_xact_lock(?)", (key,)).fetchone()[0]:
            self._wait_for(key)
        self._locked.add(name)

    def _wait_for(self, key: int) -> None:
        end, first = before_waiting(self._lock_seconds + MARGIN_SECONDS) - MARGIN_SECONDS, "SAVEPOINT turn"
        while True:
            taking = [(first, ()), lock_timeout(turn_until(end)), (_LOCK, (key,)), ("RELEASE turn", ())]
            try:
                self._connection.run([*taking, lock_timeout(self._lock_seconds)]).of(-1)
                return
            except psycopg.Error as fault:
                if not isinstance(fault, psycopg.errors.LockNotAvailable) or time.monotonic() >= end - MARGIN_SECONDS:
                    self._fault = fault
                    raise
                first = "ROLLBACK TO turn"


def turn_until(end: float) -> float:
    return min(TURN_SECONDS, end - time.monotonic())


def lock_timeout(seconds: float) -> Statement:
    return "SELECT set_config('lock_timeout', ?, true)", (milliseconds(seconds),)


def milliseconds(seconds: float) -> str:
    """Within what the server takes. To it, 0 means no limit."""
    return str(int(min(max(seconds * 1000, 1), 2**31 - 1)))
