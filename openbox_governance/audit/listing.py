"""Runs, newest first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..store import Store, Transaction, records, runs
from ..store.clock import as_text
from ..store.runs import Run
from .filters import AuditError, Filter
from .reading import part
from .search import content_clauses

PAGE = 100


@dataclass(frozen=True, slots=True)
class RunSummary:
    """Calls, tokens and cost include sub-agents'. `cost_usd` leaves out the `unpriced_calls`."""

    run_id: str
    parent_id: str | None
    agent: str
    status: str
    started_at: str
    ended_at: str | None
    context: Any
    tool_calls: int
    model_calls: int
    tokens: int
    cost_usd: float
    unpriced_calls: int
    refusals: int
    approved_by: tuple[str, ...]


def list_runs(store: Store, wanted: Filter, after: str | None = None) -> Iterator[RunSummary]:
    """The runs that began in the filter's period and hold a match. `after` is the last run of the page before."""
    clauses, values = content_clauses(wanted)
    holds = " AND ".join(["records.run_id = runs.run_id", *clauses])
    matches = f"EXISTS (SELECT 1 FROM records WHERE {holds})" if clauses else "1 = 1"
    tags = store.context_tags(wanted.context)
    tagged = " AND run_id IN (SELECT run_id FROM run_tags WHERE tag = ?)" * len(tags)
    # The match is a column and not a condition, so that a transaction stays short when few runs match.
    sql = (
        f"SELECT {matches}, {runs.COLUMNS} FROM runs WHERE started_at >= ? AND (started_at, run_id) < (?, ?){tagged} "
        "ORDER BY started_at DESC, run_id DESC LIMIT ?"
    )
    place: tuple[Any, ...] = (2**62 if wanted.until is None else wanted.until, "")
    if after is not None:
        with store.read() as tx:
            last = find_run(tx, after)
        place = min(place, (last.started_at, last.run_id))
    while True:
        with store.read() as tx:
            rows = tx.execute(sql, (*values, wanted.since or 0, *place, *tags, PAGE)).fetchall()
        for row in rows:
            run = Run(*row[1:])
            place = (run.started_at, run.run_id)
            if row[0]:
                with store.read() as tx:
                    summary = summary_of(tx, run)
                yield summary
        if len(rows) < PAGE:
            return


def find_run(tx: Transaction, prefix: str) -> Run:
    sql = f"SELECT {runs.COLUMNS} FROM runs WHERE run_id >= ? ORDER BY run_id LIMIT 2"
    rows = tx.execute(sql, (prefix,)).fetchall() if prefix and prefix.isprintable() else []
    found = [Run(*row) for row in rows if row[0].startswith(prefix)]
    if not found:
        raise AuditError(f"No run's id starts with {prefix!r}. `runs list` shows the ids.")
    if len(found) > 1 and found[0].run_id != prefix:
        raise AuditError(f"{prefix!r} could be {found[0].run_id} or {found[1].run_id}. Give more of the id.")
    return found[0]


def summary_of(tx: Transaction, run: Run) -> RunSummary:
    of_run = f"SELECT {records.COLUMNS} FROM records WHERE run_id = ?"
    first = tx.execute(f"{of_run} ORDER BY id LIMIT 1", (run.run_id,)).fetchone()
    approvals = tx.execute(f"{of_run} AND verdict = 'approved' ORDER BY id", (run.run_id,)).fetchall()
    # After a halt every event is answered with it, the completions and the ending too.
    # A run's start carries its prompt, so the two being refused is one refusal.
    refusals = tx.execute(
        "SELECT count(*) FROM records WHERE run_id = ? AND (verdict IN ('block', 'rejected', 'expired', 'overruled') "
        "OR (verdict = 'halt' AND kind IN ('prompt', 'tool', 'model', 'operation'))) "
        "AND NOT (kind = 'run_started' AND EXISTS (SELECT 1 FROM records AS asked WHERE asked.run_id = records.run_id "
        "AND asked.kind = 'prompt' AND asked.verdict IN ('block', 'halt')))",
        (run.run_id,),
    ).fetchone()[0]
    return RunSummary(
        run_id=run.run_id,
        parent_id=run.parent_id,
        agent=run.agent,
        status=run.status,
        started_at=as_text(run.started_at),
        ended_at=None if run.ended_at is None else as_text(run.ended_at),
        context=(first and part(records.record_of(first).body, "event", "metadata", "context")) or {},
        tool_calls=run.tool_calls,
        model_calls=run.model_calls,
        tokens=run.tokens,
        cost_usd=run.cost_usd,
        unpriced_calls=run.unpriced_calls,
        refusals=refusals,
        approved_by=tuple(dict.fromkeys(str(records.record_of(row).body.get("by")) for row in approvals)),
    )
