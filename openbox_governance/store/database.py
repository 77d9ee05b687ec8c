"""The seam between the store's SQL and the database that runs it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, ParamSpec, Protocol, TypeVar

from openbox_core.errors import GovernanceAPIError

P = ParamSpec("P")
T = TypeVar("T")


class StoreError(GovernanceAPIError):
    """The store cannot be read or written."""


class Deadlock(StoreError):
    """The database undid this transaction to let another go on, so it can be tried again."""


def again_after_deadlock(work: Callable[P, T]) -> Callable[P, T]:
    """For one transaction that cannot keep the lock order: a script meets its accounts in the order of its text."""

    @functools.wraps(work)
    def tried(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(3):
            with suppress(Deadlock):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return tried


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    # How many hash chains the record has. Writers of different chains do not wait for each other.
    lanes: int

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...

    def lock(self, name: str) -> None:
        """Keep other writers that lock this name waiting until the transaction ends.

        The order is: the run's lane, its session, accounts by rule id, its paused state, and lane 0 for a grant.
        """


class Database(Protocol):
    # For messages. It holds no password.
    where: str
    # Whether a transaction is free of network waits.
    is_local: bool
    # The few words of the schema in which the databases differ.
    dialect: Mapping[str, str]

    def write(self, *, durable: bool = False) -> AbstractContextManager[Transaction]:
        """A transaction that survives a killed process or, when `durable`, a power cut."""

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view."""

    def scrub(self) -> None:
        """Overwrite what was deleted, where the database would otherwise keep it for a while."""

    def forget(self) -> None:
        """The cheap part of `scrub`, if it can be done at once. It never waits or raises."""

    def close(self) -> None: ...
