"""Connections to PostgreSQL whose every wait ends by a deadline, and the pool that lends them.

A frozen server's kernel still acknowledges packets, so no TCP or server setting can end such a wait. Only we can.
"""

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import psycopg
from psycopg.pq import PipelineStatus, TransactionStatus

from ..blocking import own_work
from .postgres_pipeline import Pipeline, Results, Statement

# How often a transaction that holds locks shows the server that its process is not frozen.
PULSE_SECONDS = 0.5
# How often a wait looks at the clock.
_TICK_SECONDS = 0.02

_pools: weakref.WeakSet["Pool"] = weakref.WeakSet()
# Closing a connection in a forked child would close it for the parent, so the child keeps them, unused.
_inherited: list[object] = []


class TimedOut(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it did not answer in time")


class Connection(psycopg.Connection[Any]):
    """Each round trip ends by `deadline` and within `patience` seconds, or the connection closes and it raises."""

    deadline = math.inf
    patience = math.inf
    last_used = 0.0
    sender: Pipeline

    def run(self, statements: Sequence[Statement]) -> Results:
        """One round trip."""
        with self.lock:
            try:
                results: Results = self.wait(self.sender.round_trip(statements))
            except BaseException:
                if not self.closed and self.pgconn.pipeline_status != PipelineStatus.OFF:
                    self.pgconn.finish()
                raise
        return results

    def wait(self, gen: Any, *_: Any, **options: Any) -> Any:
        self.last_used = time.monotonic()
        end = min(self.deadline, self.last_used + self.patience)
        try:
            return super().wait(_until(end, gen), **options | {"interval": _TICK_SECONDS})
        except TimedOut:
            self.pgconn.finish()
            raise

    def discard(self) -> None:
        with self.lock:  # a pulse may be under way
            self.close()


def _until(end: float, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Psycopg's steps for one round trip. Nothing is sent after `end`, so work that is late is never committed."""
    if time.monotonic() >= end:
        raise TimedOut
    try:
        wanted = next(steps)
        while True:
            wanted = steps.send((yield wanted))
            if time.monotonic() >= end:
                raise TimedOut
    except StopIteration as finished:
        return finished.value


class Pool:
    """Up to `size` connections. A borrower takes a slot, then a connection, and gives both back."""

    def __init__(self, settings: Mapping[str, Any], size: int, patience: float) -> None:
        self._settings, self._size, self._patience = settings, size, patience
        self.closed = False
        self._reset()
        _pools.add(self)

    def take_slot(self, deadline: float) -> bool:
        return self._slots.acquire(timeout=_left(deadline))

    def take_idle(self) -> Connection | None:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return None

    def begin(self, statements: Sequence[Statement], deadline: float) -> tuple[Connection, Results]:
        """A kept connection may have died with a restart. Nothing has run on it, so a new one can take its place."""
        kept = self.take_idle()
        while True:
            connection = kept or self.connect(deadline)
            connection.deadline, connection.patience = deadline, math.inf
            try:
                return connection, connection.run(statements)
            except BaseException as fault:
                was_dead = kept is not None and connection.broken and isinstance(fault, psycopg.Error)
                connection.discard()
                if was_dead:
                    self.drop_idle()
                if not was_dead or isinstance(fault, TimedOut):
                    raise
                kept = None

    def connect(self, deadline: float) -> Connection:
        """In a thread, since neither a name's look-up nor psycopg's own timeout can be cut short.

        A connection that comes too late is kept for the next borrower.
        """
        if not self._connecting.acquire(timeout=_left(deadline)):
            raise TimedOut
        made: Future[Connection] = Future()
        try:
            threading.Thread(target=self._connect, args=(made,), name="openbox-connect", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting
            self._connect(made)
        try:
            return made.result(_left(deadline))
        except TimeoutError:
            made.add_done_callback(self._keep_late)
            raise TimedOut from None

    def keep_alive(self, connection: Connection) -> None:
        """Until it is given back, or its deadline passes, the server will not take this connection for idle."""
        self._pulsed.add(connection)
        if self._pulsing.acquire(blocking=False):
            try:
                threading.Thread(target=self._pulse, name="openbox-pulse", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting
                self._pulsing.release()

    def give_back(self, connection: Connection | None) -> None:
        try:
            if connection is not None:
                self._pulsed.discard(connection)
                self._keep(connection)
        finally:
            self._slots.release()

    def drop_idle(self) -> None:
        while (connection := self.take_idle()) is not None:
            connection.discard()

    def close(self) -> None:
        self.closed = True
        self.drop_idle()

    def _reset(self) -> None:
        self._idle: list[Connection] = []
        self._pulsed: set[Connection] = set()
        self._slots = threading.BoundedSemaphore(self._size)
        self._connecting = threading.BoundedSemaphore(self._size)
        self._pulsing = threading.Lock()

    def _connect(self, made: Future[Connection]) -> None:
        try:
            with own_work():
                connection = Connection.connect(**self._settings, autocommit=True, prepare_threshold=None)
                connection.patience = self._patience
                # A pooler makes up the process id that it announces. Behind one, each transaction may get another
                # session, which would not know our prepared statements.
                is_direct = connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,)
                connection.sender = Pipeline(connection, may_prepare=is_direct)
            made.set_result(connection)
        except Exception as fault:
            made.set_exception(fault)
        finally:
            self._connecting.release()

    def _keep_late(self, made: Future[Connection]) -> None:
        if made.exception() is None:
            self._keep(made.result())

    def _keep(self, connection: Connection) -> None:
        with connection.lock:
            is_clean = connection.pgconn.transaction_status == TransactionStatus.IDLE
        if not is_clean:
            with contextlib.suppress(psycopg.Error):
                connection.rollback()
                is_clean = True
        if is_clean and not self.closed and len(self._idle) < self._size:
            self._idle.append(connection)
        else:
            connection.discard()

    def _pulse(self) -> None:
        """Runs while there are transactions that hold locks."""
        with own_work():
            while True:
                time.sleep(PULSE_SECONDS)
                for connection in self._pulsed.copy():
                    quiet = time.monotonic() - connection.last_used > PULSE_SECONDS
                    if quiet and connection in self._pulsed and not connection.lock.locked():
                        with contextlib.suppress(psycopg.Error):  # its borrower will find it closed
                            connection.execute("", prepare=False)
                if not self._pulsed:
                    self._pulsing.release()
                    # One that began just now found us still running.
                    if not self._pulsed or not self._pulsing.acquire(blocking=False):
                        return


def _left(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)


def _after_fork() -> None:
    for pool in _pools:
        _inherited.append((pool._idle, pool._pulsed))
        pool._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
