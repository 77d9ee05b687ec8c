"""The seam between the store's SQL and the database that runs it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from openbox_core.errors import OpenBoxError


class StoreError(OpenBoxError):
    """The store cannot be read or written."""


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
        """Keep other writers that lock this name waiting until the transaction ends."""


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
