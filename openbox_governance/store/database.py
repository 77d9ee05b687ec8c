"""The seam between the store's SQL and the database that runs it."""

from collections.abc import Sequence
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
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor: ...


class Database(Protocol):
    def write(self, *, durable: bool = False) -> AbstractContextManager[Transaction]:
        """A transaction that survives a killed process or, when `durable`, a power cut."""

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view."""

    def close(self) -> None: ...
