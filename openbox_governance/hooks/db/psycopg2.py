"""Hooks on psycopg2. They go on its C cursor class, which every connection uses, however and whenever it was made."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ..patches import Function, Patches
from .query import Judged, Query, operation_for, without_parameters

# Given a method's arguments, its statement and each set of parameters that it is sent with.
Reader = Callable[..., tuple[object, list[object]]]


def install(patches: Patches, psycopg2: ModuleType) -> None:
    for name, read in (
        ("execute", lambda query, vars=None: (query, [] if vars is None else [vars])),
        ("callproc", _procedure),
        ("copy_expert", lambda sql, *_, **__: (sql, [])),
        ("copy_from", lambda file, table, *_, **__: (f"COPY {_quoted(table)} FROM STDIN", [])),
        ("copy_to", lambda file, table, *_, **__: (f"COPY {_quoted(table)} TO STDOUT", [])),
    ):
        patches.wrap(psycopg2.extensions.cursor, name, partial(_gate, psycopg2.extensions, read))
    patches.wrap(psycopg2.extensions.cursor, "executemany", partial(_gate_many, psycopg2.extensions))


def _procedure(procname: str, parameters: Any = None) -> tuple[str, list[object]]:
    values = list(parameters.values() if isinstance(parameters, Mapping) else parameters or ())
    return f"SELECT * FROM {procname}({','.join(['%s'] * len(values))})", [values] if values else []


def _quoted(table: str) -> str:
    return '"{}"'.format(table.replace('"', '""'))


def _gate(extensions: ModuleType, read: Reader, original: Function) -> Function:
    def describe(cursor: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Query:
        return _queries(extensions, cursor, *read(*args, **kwargs))[0]

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (operation := operation_for(describe, self, args, kwargs)):
            return original(self, *args, **kwargs)
        with Judged(operation, self):
            return original(self, *args, **kwargs)

    return call


def _gate_many(extensions: ModuleType, original: Function) -> Function:
    def executemany(self: Any, /, query: object, vars_list: Any) -> Any:
        found: list[Query] = []

        def first() -> Query:
            # Only inside a run are the rows read ahead, so that none is sent before all are judged.
            nonlocal vars_list
            vars_list = list(vars_list)
            found.extend(_queries(extensions, self, query, vars_list))
            return found[0]

        operations = [operation_for(first)]
        operations += [operation_for(Query._make, other) for other in found[1:]]
        with ExitStack() as scopes:
            for operation in filter(None, operations):
                scopes.enter_context(Judged(operation, self))
            return original(self, query, vars_list)

    return executemany


def _queries(extensions: ModuleType, cursor: Any, query: object, rows: list[object]) -> list[Query]:
    """The statements to judge. There are several only if a row's parameters change what the statement does."""
    connection = cursor.connection

    def text(given: object) -> str:
        if isinstance(given, bytes):
            return given.decode(extensions.encodings.get(connection.encoding, "utf-8"), "replace")
        return str(given.as_string(cursor) if hasattr(given, "as_string") else given)

    template, info = text(query), connection.info
    escapes = info.parameter_status("standard_conforming_strings") == "off"
    if isinstance(query, bytes) and _is_from_a_batch_helper():
        statements = [without_parameters("postgresql", None, template, escapes)]
    else:
        sent = (text(extensions.cursor.mogrify(cursor, query, row)) for row in rows)
        statements = list(dict.fromkeys(without_parameters("postgresql", template, one, escapes) for one in sent))
    return [Query("postgresql", statement, info.dbname, info.host, info.port) for statement in statements or [template]]


def _is_from_a_batch_helper() -> bool:
    """`execute_values` and `execute_batch` write the parameters into the text before the cursor gets it."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "psycopg2.extras" and frame.f_code.co_name.startswith("execute_"):
            return True
        frame = frame.f_back
    return False
