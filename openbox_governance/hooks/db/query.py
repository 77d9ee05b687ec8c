"""Describes a database statement as an operation, whichever driver runs it."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple, Protocol

from ...blocking import block_on
from ...errors import Refusal
from ...operations.sql import names_in, verb_counts, verbs_of, without_literals
from ...run.operation import Operation, activities_for
from ...run.row import Row
from .sqlalchemy import is_housekeeping

_PLACEHOLDER = re.compile(r"%(?:\([^)]*\))?s")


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
    verbs = verbs_of(query.statement, query.system)
    if verbs == ["ROLLBACK"] or is_housekeeping(query.statement):
        return None
    # The protocol has room for one verb, so it gets the one that matters most.
    verb = next((verb for verb in verbs if verb not in ("SELECT", "EXPLAIN", "BEGIN", "ROLLBACK")), "".join(verbs[:1]))
    return operation_of(activities, verb, query)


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


# `with operation` turns the hooks off for the work inside it, and these two do not. The caller's code can run in the
# middle of a statement (a generator of parameters, the body of a copy), and its own statements must be judged.
@contextmanager
def judged(operation: Operation, cursor: _Counting | None) -> Iterator[None]:
    block_on(operation.open())
    with _recorded(operation, cursor):
        yield


@asynccontextmanager
async def judged_async(operation: Operation, cursor: _Counting | None = None) -> AsyncIterator[None]:
    await operation.open()
    with _recorded(operation, cursor):
        yield


@contextmanager
def _recorded(operation: Operation, cursor: _Counting | None) -> Iterator[None]:
    try:
        yield
        if cursor is not None and cursor.rowcount >= 0:
            operation.result["rowcount"] = cursor.rowcount
    except BaseException as error:
        operation.close(None if isinstance(error, GeneratorExit) else error)
        raise
    operation.close()
