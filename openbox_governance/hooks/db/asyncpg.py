"""Hooks on asyncpg. The base SDK's installer covers `_execute` alone, which a statement without arguments skips."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ..patches import Function, Patches
from .query import Judged, Query, operation_for

# Given a method's arguments, the connection and the statement.
Reader = Callable[..., tuple[Any, str]]


def install(patches: Patches, asyncpg: ModuleType) -> None:
    def hook(owner: type, name: str, read: Reader, *, hide: bool = False) -> None:
        patches.wrap(owner, name, partial(_gate, read, hide))

    # These run none of the caller's code, so the driver's own statements inside them can stay out of the record.
    for name in ("execute", "_execute"):
        hook(asyncpg.Connection, name, _given, hide=True)
    for name in ("_executemany", "_copy_in", "_copy_out"):
        hook(asyncpg.Connection, name, _given)
    hook(asyncpg.Connection, "copy_records_to_table", _records)
    hook(asyncpg.prepared_stmt.PreparedStatement, "_PreparedStatement__do_execute", _prepared)
    for name in ("_bind", "_bind_exec"):
        hook(asyncpg.cursor.BaseCursor, name, _prepared)


def _given(connection: Any, /, query: str, *_: object, **__: object) -> tuple[Any, str]:
    # A pool resets each connection that it takes back. That is clean-up, like a rollback.
    return connection, "ROLLBACK" if query == connection.get_reset_query() else query


def _prepared(owner: Any, /, *_: object, **__: object) -> tuple[Any, str]:
    return owner._connection, owner._query


def _records(connection: Any, /, table_name: str, *, schema_name: str | None = None, **_: object) -> tuple[Any, str]:
    table = ".".join('"{}"'.format(name.replace('"', '""')) for name in (schema_name, table_name) if name)
    return connection, f"COPY {table} FROM STDIN"


def _describe(read: Reader, args: tuple[object, ...], kwargs: dict[str, object]) -> Query:
    connection, statement = read(*args, **kwargs)
    address = connection._addr
    host, port = address[:2] if isinstance(address, tuple) else (address, None)
    return Query("postgresql", statement, connection._params.database, host, port)


def _gate(read: Reader, hide: bool, original: Function) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        if not (operation := operation_for(_describe, read, args, kwargs)):
            return await original(*args, **kwargs)
        async with operation if hide else Judged(operation):
            return await original(*args, **kwargs)

    return call
