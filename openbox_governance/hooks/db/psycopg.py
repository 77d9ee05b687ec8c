"""Hooks on psycopg 3. A connection's `execute` makes a cursor, so the cursors are enough."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..patches import Function, Patches
from .query import Judged, Query, operation_for

if TYPE_CHECKING:
    from psycopg import AsyncCursor, Cursor

    _Cursor = Cursor[object] | AsyncCursor[object]


def install(patches: Patches, psycopg: ModuleType) -> None:
    for name, blocking, awaited in (
        ("execute", _call, _call_async),
        ("executemany", _call, _call_async),
        ("stream", _stream, _stream_async),
        ("copy", _copy, _copy_async),
    ):
        patches.wrap(psycopg.Cursor, name, blocking)
        patches.wrap(psycopg.AsyncCursor, name, awaited)
    patches.wrap(psycopg.ServerCursor, "execute", _call)
    patches.wrap(psycopg.AsyncServerCursor, "execute", _call_async)


def _describe(cursor: "_Cursor", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Query:
    query = args[0] if args else kwargs.get("query", kwargs.get("statement", ""))
    info = cursor.connection.info
    if not isinstance(query, str):
        from psycopg._queries import PostgresQuery
        from psycopg.adapt import Transformer

        # The driver's own conversion covers bytes, compositions and templates, and keeps parameters apart.
        converted = PostgresQuery(Transformer(cursor))
        converted.convert(query, None)
        query = bytes(converted.query).decode(info.encoding, "replace")
    return Query("postgresql", query, info.dbname, info.host, info.port)


def _scope(cursor: "_Cursor", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operation = operation_for(_describe, cursor, args, kwargs)
    return Judged(operation, cursor) if operation else nullcontext()


def _call(original: Function) -> Function:
    def call(self: "_Cursor", /, *args: Any, **kwargs: Any) -> Any:
        with _scope(self, args, kwargs):
            return original(self, *args, **kwargs)

    return call


def _call_async(original: Function) -> Function:
    async def call(self: "_Cursor", /, *args: Any, **kwargs: Any) -> Any:
        async with _scope(self, args, kwargs):
            return await original(self, *args, **kwargs)

    return call


def _stream(original: Function) -> Function:
    def stream(self: "_Cursor", /, *args: Any, **kwargs: Any) -> Iterator[object]:
        with _scope(self, args, kwargs):
            yield from original(self, *args, **kwargs)

    return stream


def _stream_async(original: Function) -> Function:
    async def stream(self: "_Cursor", /, *args: Any, **kwargs: Any) -> AsyncIterator[object]:
        async with _scope(self, args, kwargs), aclosing(original(self, *args, **kwargs)) as rows:
            async for row in rows:
                yield row

    return stream


def _copy(original: Function) -> Function:
    @contextmanager
    def copy(self: "_Cursor", /, *args: Any, **kwargs: Any) -> Iterator[object]:
        with _scope(self, args, kwargs), original(self, *args, **kwargs) as copying:
            yield copying

    return copy


def _copy_async(original: Function) -> Function:
    @asynccontextmanager
    async def copy(self: "_Cursor", /, *args: Any, **kwargs: Any) -> AsyncIterator[object]:
        async with _scope(self, args, kwargs), original(self, *args, **kwargs) as copying:
            yield copying

    return copy
