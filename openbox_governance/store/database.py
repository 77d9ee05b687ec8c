"""The interface between the store's SQL and the database that runs it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from openbox_core.errors import GovernanceAPIError

from ..protocol.verdicts import Retry
from . import seals

P = ParamSpec("P")
T = TypeVar("T")

READ_STEPS = "SELECT value FROM settings WHERE name = 'steps'"


class StoreError(GovernanceAPIError):
    """The store cannot be read or written."""

    retry: Retry = "while others fail too"


class Deadlock(StoreError):
    """The database undid this transaction to let another go on, so it can be tried again."""


class Unavailable(StoreError):
    """The store is locked, down or too slow. The same work may succeed later."""

    retry = "always"


class BadData(StoreError):
    """The database cannot hold or read a value, so trying again will not help."""

    retry = "without content"


class InUse(StoreError):
    """The tables cannot be changed while another process is using them."""


class NotPermitted(StoreError):
    """The database's role lacks a privilege."""


def check_steps(database: "Database", found: Sequence[str] | None) -> None:
    """Raise unless the row that `READ_STEPS` found lists the steps that the store had when it was opened."""
    if found is None or found[0] != database.steps:
        if found is not None and (seal := seals.split(found[0])[1]) is not None:
            raise StoreError(seal.explain(database.where))
        if found is not None and found[0] == f"{database.steps}{seals.COPY_MARK}":
            raise StoreError(
                f"`store copy` filled the store at {database.where} after it was opened. Restart this process."
            )
        raise StoreError(
            f"The store at {database.where} was migrated by another version while this process had it open. "
            "Upgrade openbox-governance, and restart this process."
        )


def again_after_deadlock(work: Callable[P, T]) -> Callable[P, T]:
    """Retry a transaction that cannot keep the lock order, as when a shell script charges several limits."""

    @functools.wraps(work)
    def tried(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(3):
            with suppress(Deadlock):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return tried


class Expected(NamedTuple):
    """An event that a transaction is about to judge. It is only a hint, which saves round trips."""

    run_id: str
    # Its key in the record, if an earlier attempt will be looked for.
    key: str | None
    is_sub_agent: bool
    parent_id: str | None


@dataclass(slots=True)
class Cache:
    """What a transaction has read under its locks, with its own changes, so that it need not ask again."""

    # Those that it has locked. `heads` and `runs` hold nothing of any other.
    lanes: set[int]
    heads: dict[int, tuple[int, str]] = field(default_factory=dict)
    runs: dict[str, list[Any]] = field(default_factory=dict)
    # What was not there when the last lane had been locked. A record goes by its run and its key.
    missing_runs: set[str] = field(default_factory=set)
    missing_records: set[tuple[str, str]] = field(default_factory=set)
    # Those of `runs` that are known to have no request for approval.
    without_requests: set[str] = field(default_factory=set)
    freezes: list[Any] | None = None
    # The time and the total of each locked account's last charge.
    charges: dict[str, tuple[int, Decimal]] = field(default_factory=dict)

    def add_lane(self, lane: int) -> None:
        """Whoever held it until now may have added what was missing, and a freeze waits for no later holder."""
        self.lanes.add(lane)
        self.missing_runs.clear()
        self.missing_records.clear()
        self.freezes = None


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    # How many hash chains the record has. Writers of different chains do not wait for each other.
    lanes: int
    # Only a transaction that judges events across a network has one.
    cache: Cache | None

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...

    def defer(self, sql: str, parameters: Sequence[Any] = (), /) -> object:
        """Execute a write no later than the next statement or the commit, which then raises if it fails."""

    def lock(self, name: str) -> None:
        """Keep other writers that lock this name waiting until the transaction ends.

        The order is: lanes, lowest first, then the run's session, accounts by rule id, its paused state, and lane 0
        for a grant.
        """


class Database(Protocol):
    # For messages. It holds no password.
    where: str
    # Whether a transaction is free of network waits.
    is_local: bool
    # The few pieces of SQL in which the databases differ.
    dialect: Mapping[str, str]
    # The migration steps that this process works with. Once it is set, no transaction begins on a store with others,
    # so a process that is left running through an upgrade cannot overlook what the new steps added.
    steps: str | None

    def write(self, *, durable: bool = False, events: Sequence[Expected] = ()) -> AbstractContextManager[Transaction]:
        """A transaction that survives a killed process or, when `durable`, a power cut."""

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view."""

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """The rows of one statement, read in a transaction of its own."""

    def exclusive(self) -> AbstractContextManager[Transaction]:
        """A durable transaction for changing the tables, which no other overlaps. Raises `InUse` if it cannot be."""

    def scrub(self) -> None:
        """Overwrite what was deleted, where the database would otherwise keep it for a while."""

    def forget(self) -> None:
        """Drop logged copies of deleted rows, if that can be done at once. Unlike `scrub`, it never waits or raises."""

    def close(self) -> None: ...
