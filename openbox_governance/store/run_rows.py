"""The rows of `runs` beside their records, in order of run id, for `audit verify`. This must work on any format."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import damage, queries
from .compaction import RunNames
from .database import Transaction
from .migrations import SchemaState
from .records import COLUMNS, COLUMNS_IF_WHOLE, ERASURE, Record
from .schema import IDENTITIES

_RECORDS_AT_ONCE = 500


class RunRow(NamedTuple):
    """What listings show of a run, as the table has it."""

    run_id: str
    workflow_id: str
    agent: str
    owner: str
    parent_id: str | None
    root_id: str
    status: str
    started_at: int
    ended_at: int | None
    depth: int
    tool_calls: int
    model_calls: int
    tokens: int
    cost_usd: float
    # None in a store that has not been upgraded to keep it.
    identity: str | None = None


class Evidence(NamedTuple):
    """A record. It has a `body` only if that says something of its run's status or totals."""

    run_id: str
    event_key: str
    id: int
    at: int
    kind: str
    name: str | None
    verdict: str | None
    erased_by: int | None
    body: str | None


_IN_EVERY_FORMAT = ", ".join(RunRow._fields[:-1])
_TOTALS = ("tool_calls", "model_calls", "tokens", "cost_usd")
_EVIDENCE = (
    "SELECT run_id, event_key, id, at, kind, name, verdict, erased_by, CASE WHEN kind IN ('reply', 'run_ended') "
    """OR (kind = 'model' AND body LIKE '%"replaces"%') THEN body END FROM records"""
)


def page(tx: Transaction, after: str | None, size: int, schema: SchemaState) -> list[RunRow]:
    where, values = ("", []) if after is None else ("WHERE run_id > ?", [after])
    identity = "identity" if _has_identities(schema) else "NULL"
    sql = f"SELECT {_IN_EVERY_FORMAT}, {identity} FROM runs {where} ORDER BY run_id LIMIT ?"
    return [RunRow(*row) for row in tx.execute(sql, (*values, size)).fetchall()]


def _has_identities(schema: SchemaState) -> bool:
    return not any(step.sql is IDENTITIES for step in schema.pending)


def first_records(tx: Transaction, run_ids: Sequence[str], schema: SchemaState) -> list[Record]:
    return queries.first_records(tx, run_ids, COLUMNS if _has_identities(schema) else COLUMNS_IF_WHOLE)


def names(tx: Transaction, run_ids: Sequence[str]) -> dict[str, RunNames]:
    """Of those of these runs that have a row. Only a store that has compact records is asked."""
    sql = f"SELECT run_id, workflow_id, agent, identity FROM runs WHERE run_id IN ({', '.join('?' * len(run_ids))})"
    return {row[0]: RunNames(*map(str, row[1:])) for row in damage.rows(tx, sql, run_ids)} if run_ids else {}


def find(tx: Transaction, run_id: str) -> RunRow | None:
    """Without its identity."""
    row = tx.execute(f"SELECT {_IN_EVERY_FORMAT} FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    return RunRow(*row) if row else None


def run_of_record(tx: Transaction, record_id: int) -> str | None:
    """None if the record is missing, or belongs to no listed run."""
    row = tx.execute("SELECT run_id FROM records JOIN runs USING (run_id) WHERE id = ?", (record_id,)).fetchone()
    return str(row[0]) if row else None


def totals_below(tx: Transaction, run_ids: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """For each of these runs that has sub-agents: their tool calls, model calls, tokens and cost."""
    sums = ", ".join(f"sum(CAST({name} AS DOUBLE PRECISION))" for name in _TOTALS)
    sql = f"SELECT parent_id, {sums} FROM runs WHERE parent_id IN ({', '.join('?' * len(run_ids))}) GROUP BY parent_id"
    return {row[0]: tuple(row[1:]) for row in tx.execute(sql, run_ids).fetchall()}


def evidence(tx: Transaction, after: str | None, last: str | None) -> Iterator[Evidence]:
    """The records of the runs whose ids follow `after`, up to `last`. Each run's are together."""
    end, ends = ("", []) if last is None else ("AND run_id <= ?", [last])
    start = "run_id > ?"
    starts: tuple[object, ...] = (after or "",)
    while True:
        sql = f"{_EVIDENCE} WHERE {start} {end} AND kind <> ? ORDER BY run_id, event_key, id LIMIT ?"
        rows = tx.execute(sql, (*starts, *ends, ERASURE, _RECORDS_AT_ONCE)).fetchall()
        yield from map(Evidence._make, rows)
        if len(rows) < _RECORDS_AT_ONCE:
            return
        # The first comparison is the one that the index can seek by.
        start = "(run_id, event_key) >= (?, ?) AND (run_id, event_key, id) > (?, ?, ?)"
        starts = (*rows[-1][:2], *rows[-1][:3])
