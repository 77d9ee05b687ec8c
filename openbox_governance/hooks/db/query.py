"""Describes a database statement as an operation, whichever driver runs it."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ...errors import Refusal
from ...operations.sql import names_in, verb_counts, verbs_of, without_literals
from ...run.operation import Operation, activities_for
from ...run.row import Row
from .sqlalchemy import is_housekeeping

_PLACEHOLDER = re.compile(r"%(?:\([^)]*\))?s")
_LONGEST_REMEMBERED = 10_000


class _Counting(Protocol):
    """A cursor, which knows how many rows its last statement touched."""

    @property
    def rowcount(self) -> int: ...


class Query(NamedTuple):
    """A statement, and the database that it goes to."""

    system: str
    statement: str
    database: str | None
    host: str | None = None
    port: int | None = None


def operation_for(describe: Callable[..., Query], *subject: object) -> Operation | None:
    """The operation for `describe(*subject)`, or None if there is nothing to judge.

    That is so outside a run, for SQLAlchemy's housekeeping, and for a rollback, which must work after a refusal too.
    """
    try:
        activities = activities_for("db")
    except Refusal:
        query = describe(*subject)
        if verbs_of(query.statement, query.system) == ["ROLLBACK"]:
            return None
        raise
    if not activities:
        return None
    query = describe(*subject)
    is_short = type(query.statement) is str and len(query.statement) <= _LONGEST_REMEMBERED
    verb = (_remembered_verb if is_short else _main_verb)(query.statement, query.system)
    return None if verb is None or is_housekeeping(query.statement) else operation_of(activities, verb, query)


def _main_verb(statement: str, system: str) -> str | None:
    """The protocol has room for one verb, so it gets the one that matters most. None for a rollback alone."""
    if (verbs := verbs_of(statement, system)) == ["ROLLBACK"]:
        return None
    return next((verb for verb in verbs if verb not in ("SELECT", "EXPLAIN", "BEGIN", "ROLLBACK")), "".join(verbs[:1]))


_remembered_verb = functools.lru_cache(maxsize=128)(_main_verb)


def operation_of(activities: list[Row], verb: str, query: Query) -> Operation:
    return Operation(
        activities,
        "db",
        f"{verb} {query.system}".strip(),
        db_system=query.system,
        db_name=query.database,
        db_operation=verb,
        db_statement=query.statement,
        server_address=query.host,
        server_port=query.port,
    )


def without_parameters(system: str, template: str | None, sent: str, backslash_escapes: bool | None = None) -> str:
    """What to judge and record when a driver writes the parameters into the text that it sends.

    That is the template, unless a parameter adds a verb or a name, as it can in `'%s'` or through `AsIs`. Then, or with
    no template, it is the text that is sent with `?` for its values. If even that would hide a verb, it is the text as
    it is.
    """
    verbs = verb_counts(sent, system, backslash_escapes)
    if template is not None and verb_counts(template, system) == verbs:
        written = names_in(_PLACEHOLDER.sub(" ? ", template), system, backslash_escapes)
        if names_in(sent, system, backslash_escapes) <= written:
            return template
    blanked = without_literals(sent, system, backslash_escapes)
    return blanked if verb_counts(blanked, system) == verbs else sent


@dataclass(slots=True)
class Judged:
    """Gates a statement on entry and records it on exit, under `with` or `async with`.

    `with operation` turns the hooks off for the work inside it, and this does not. The caller's code can run in the
    middle of a statement (a generator of parameters, the body of a copy), and its own statements must be judged.
    """

    operation: Operation
    cursor: _Counting | None = None

    def __enter__(self) -> None:
        self.operation.open_blocking()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None and self.cursor is not None and (rows := self.cursor.rowcount) >= 0:
                self.operation.result["rowcount"] = rows
        finally:
            self.operation.close(None if isinstance(error, GeneratorExit) else error)

    async def __aenter__(self) -> None:
        await self.operation.open()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)
