"""Several statements in one round trip, through libpq's pipeline mode.

Psycopg still converts the values and waits on the socket. Its cursors are left out, because each costs several times
what PostgreSQL spends on one of our statements.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import abc
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGconn, PGresult
from psycopg.waiting import Ready, Wait

# SQL with a `?` for each value, and the values.
Statement = tuple[str, Sequence[Any]]
# A statement's text and the types of its values.
_Shape = tuple[bytes, tuple[int, ...]]

# A statement is prepared once a connection has run it this often.
_USES_BEFORE_PREPARING = 5
_MOST_PREPARED = 200
_MOST_COUNTED = 1000
_SYNC, _FAILED, _SKIPPED = ExecStatus.PIPELINE_SYNC, ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_ABORTED


class Rows:
    """The result of one statement."""

    __slots__ = ("_rows", "rowcount")

    def __init__(self, rows: list[Any], rowcount: int) -> None:
        self._rows, self.rowcount = iter(rows), rowcount

    def __iter__(self) -> Iterator[Any]:
        return self._rows

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchall(self) -> list[Any]:
        return list(self._rows)


class Results:
    """What a round trip brought back. The statements after one that failed were not run."""

    def __init__(self, values: abc.Transformer, results: list[PGresult], fault: psycopg.Error | None) -> None:
        self._values, self._results, self._fault = values, results, fault
        self.lacks_a_lock = isinstance(fault, psycopg.errors.LockNotAvailable)

    def check(self) -> None:
        if self._fault is not None:
            raise self._fault

    def of(self, place: int) -> Rows:
        """Raises if the statement at this place failed, or one before it."""
        result = self._results[place]
        if self._fault is not None and result.status in (_FAILED, _SKIPPED):
            raise self._fault
        if not result.ntuples:
            return Rows([], result.command_tuples or 0)
        self._values.set_pgresult(result)
        rows = self._values.load_rows(0, result.ntuples, tuple)
        self._values.set_pgresult(None)
        return Rows(rows, len(rows))


class Pipeline:
    """For one connection."""

    def __init__(self, connection: psycopg.Connection[Any], *, may_prepare: bool) -> None:
        self._pgconn, self._values = connection.pgconn, Transformer()
        self._room = _MOST_PREPARED if may_prepare else 0
        self._prepared: dict[_Shape, bytes] = {}
        self._uses: Counter[_Shape] = Counter()
        self._names = (b"openbox_%d" % number for number in itertools.count())

    def round_trip(self, statements: Sequence[Statement]) -> Generator[Wait, Ready, Results]:
        """The steps for `Connection.wait`. If they raise, the connection may be left in pipeline mode."""
        pgconn, bound = self._pgconn, [self._bound(*statement) for statement in statements]
        # What this round trip prepares, and for each result to come, the statement that it prepares, if any.
        names: dict[_Shape, bytes] = {}
        expected: list[_Shape | None] = []
        pgconn.enter_pipeline_mode()
        for shape, values, formats in bound:
            name = self._prepared.get(shape) or names.get(shape)
            if name is None and self._is_worth_preparing(shape):
                name = names[shape] = next(self._names)
                pgconn.send_prepare(name, *shape)
                expected.append(shape)
            if name is None:
                pgconn.send_query_params(shape[0], values, shape[1], formats)
            else:
                pgconn.send_query_prepared(name, values, formats)
            expected.append(None)
        pgconn.pipeline_sync()
        received = yield from _exchange(pgconn)
        pgconn.exit_pipeline_mode()
        results, fault = [], None
        for prepares, result in zip(expected, received, strict=False):
            if fault is None and result.status == _FAILED:
                fault = error_from_result(result)
            if prepares is None:
                results.append(result)
            elif fault is None:
                self._prepared[prepares] = names[prepares]
        if len(received) > len(expected):  # outside a transaction, the implicit commit can fail
            raise error_from_result(received[-1])
        return Results(self._values, results, fault)

    def _bound(self, sql: str, parameters: Sequence[Any]) -> tuple[_Shape, Any, Any]:
        if not parameters:
            return (sql.encode(), ()), None, None
        try:
            values = self._values.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        except UnicodeEncodeError:
            raise psycopg.DataError("a text holds half of a surrogate pair") from None
        return (_numbered(sql), self._values.types or ()), values, self._values.formats

    def _is_worth_preparing(self, shape: _Shape) -> bool:
        if len(self._prepared) >= self._room:
            return False
        if len(self._uses) >= _MOST_COUNTED:
            self._uses.clear()
        self._uses[shape] += 1
        return self._uses[shape] > _USES_BEFORE_PREPARING


def _exchange(pgconn: PGconn) -> Generator[Wait, Ready, list[PGresult]]:
    while pgconn.flush():
        # The server stops reading when we do.
        if (yield Wait.RW) & Ready.R:
            pgconn.consume_input()
    results: list[PGresult] = []
    while True:
        while pgconn.is_busy():
            if (yield Wait.R):
                pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            if pgconn.status == ConnStatus.BAD:
                raise psycopg.OperationalError("the connection was lost")
        elif result.status == _SYNC:
            return results
        else:
            results.append(result)


@functools.lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
