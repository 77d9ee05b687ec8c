"""Hooks on sqlite3. Its classes are written in C, and `connect` hands out subclasses of them."""

import functools
import os
import sqlite3
from typing import Any

from ..patches import Function, Patches
from .query import Judged, Query, operation_for

_METHODS = ("execute", "executemany", "executescript")
_FACTORY_POSITION = 5


def _describe(owner: object, statement: str) -> Query:
    connection = owner.connection if isinstance(owner, sqlite3.Cursor) else owner
    return Query("sqlite", statement, getattr(connection, "_openbox_database", None))


def _gate(original: Function) -> Any:
    @functools.wraps(original)
    def run(self: object, /, *args: Any, **kwargs: Any) -> Any:
        statement = args[0] if args else kwargs.get("sql")
        if not isinstance(statement, str) or not (operation := operation_for(_describe, self, statement)):
            return original(self, *args, **kwargs)
        with Judged(operation, self if isinstance(self, sqlite3.Cursor) else None):
            return original(self, *args, **kwargs)

    return run


def _shortcut(name: str) -> Any:
    # The built-in shortcuts return a plain cursor, on which the next statement would go unseen.
    def run(self: sqlite3.Connection, /, *args: Any) -> Any:
        return getattr(sqlite3.Connection.cursor(self, GovernedCursor), name)(*args)

    return run


class GovernedCursor(sqlite3.Cursor):
    execute, executemany, executescript = (_gate(getattr(sqlite3.Cursor, name)) for name in _METHODS)


class GovernedConnection(sqlite3.Connection):
    """Pass it as `factory=` to govern a connection that is opened before any `Governance` exists."""

    execute, executemany, executescript = map(_shortcut, _METHODS)

    def __init__(self, database: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(database, *args, **kwargs)
        # The options of a URI can hold an encryption key.
        self._openbox_database = os.fsdecode(database).partition("?")[0]

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return super().cursor(_governed(factory, GovernedCursor))


def _governed(factory: Any, ours: type) -> Any:
    base = ours.__mro__[1]
    if factory is base:
        return ours
    if isinstance(factory, type) and issubclass(factory, base) and not issubclass(factory, ours):
        theirs: Any = factory
        return _combined(theirs, ours)
    return factory


@functools.lru_cache(maxsize=256)
def _combined(theirs: type, ours: type) -> type:
    """A subclass of the application's class and ours.

    Ours comes second, so it judges what an override passes to `super()`. An override without `super()` is wrapped.
    """
    members: dict[str, object] = {"__module__": theirs.__module__}
    for name in _METHODS:
        method = getattr(theirs, name)
        if hasattr(method, "__code__") and "super" not in method.__code__.co_names:
            members[name] = _gate(method)
    return type(theirs.__name__, (theirs, ours), members)


def _connecting(original: Function) -> Function:
    def connect(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        if len(given) > _FACTORY_POSITION:
            given[_FACTORY_POSITION] = _governed(given[_FACTORY_POSITION], GovernedConnection)
        else:
            kwargs["factory"] = _governed(kwargs.get("factory", sqlite3.Connection), GovernedConnection)
        return original(*given, **kwargs)

    return connect


def install(patches: Patches) -> None:
    for module in (sqlite3, sqlite3.dbapi2):
        patches.wrap(module, "connect", _connecting)
