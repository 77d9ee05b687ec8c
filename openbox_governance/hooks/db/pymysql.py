"""Hooks on PyMySQL. Every cursor sends through `Connection.query`, with the parameters already in the text."""

from collections.abc import Sized
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...run.context import Binding
from ...run.frames import current_frame
from ..patches import Function, Patches
from .query import Judged, Query, operation_for, without_parameters

_NO_BACKSLASH_ESCAPES = 512  # a flag in the status that the server sends with each reply

_Sql = str | bytes | bytearray
# The statement as the application wrote it, while a cursor fills in its parameters.
_template: ContextVar[_Sql | None] = ContextVar("openbox_pymysql_template", default=None)


def install(patches: Patches, pymysql: ModuleType) -> None:
    patches.wrap(pymysql.connections.Connection, "query", _gate)
    patches.wrap(pymysql.cursors.Cursor, "execute", _noting_template)
    patches.wrap(pymysql.cursors.Cursor, "callproc", _gate_procedure)


def _noting_template(original: Function) -> Function:
    def execute(self: object, query: _Sql, args: object = None) -> object:
        if current_frame.get() is None:
            return original(self, query, args)
        with Binding(_template, None if args is None else query):
            return original(self, query, args)

    return execute


def _gate(original: Function) -> Function:
    def query(self: object, sql: _Sql, unbuffered: bool = False) -> object:
        if not (operation := operation_for(_describe, self, sql)):
            return original(self, sql, unbuffered)
        with Judged(operation, None):
            rows = original(self, sql, unbuffered)
            if not unbuffered:
                operation.result["rowcount"] = rows
            return rows

    return query


def _gate_procedure(original: Function) -> Function:
    """It is judged as one CALL, without the SET that passes its arguments."""

    def describe(cursor: Any, procname: str, args: Sized) -> Query:
        return _query(cursor._get_db(), f"CALL {procname}({','.join(['%s'] * len(args))})")

    def callproc(self: object, procname: str, args: Sized = ()) -> object:
        if not (operation := operation_for(describe, self, procname, args)):
            return original(self, procname, args)
        with operation:
            return original(self, procname, args)

    return callproc


def _describe(connection: Any, sql: _Sql) -> Query:
    statement, template = _text(connection, sql), _template.get()
    # `executemany` builds an INSERT of many rows in a bytearray.
    if template is not None or isinstance(sql, bytearray):
        escapes = not connection.server_status & _NO_BACKSLASH_ESCAPES
        statement = without_parameters(
            "mysql", None if template is None else _text(connection, template), statement, escapes
        )
    return _query(connection, statement)


def _query(connection: Any, statement: str) -> Query:
    host, port = (connection.unix_socket, None) if connection.unix_socket else (connection.host, connection.port)
    return Query("mysql", statement, connection.db and _text(connection, connection.db), host, port)


def _text(connection: Any, given: _Sql) -> str:
    # Older releases keep the bytes of a binary parameter in the text as surrogates, which cannot be recorded.
    data = given.encode(connection.encoding, "replace") if isinstance(given, str) else bytes(given)
    return data.decode(connection.encoding, "replace")
