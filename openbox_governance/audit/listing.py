"""Runs, newest first."""

from collections.abc import Iterator
from typing import Any

from ..store import Store, Transaction, records, runs
from ..store.runs import Run
from .filters import AuditError, Filter
from .search import content_clauses, has_shadow
from .summary import RunSummary, summaries_of

PAGE = 100

# Few enough that a transaction stays short, and enough to spare a shared store most of its round trips.
_SUMMED_AT_ONCE = 17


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
        looked_at = [Run(*row[1:]) for row in rows]
        matching = [run for run, row in zip(looked_at, rows, strict=True) if row[0]]
        for start in range(0, len(matching), _SUMMED_AT_ONCE):
            with store.read() as tx:
                some = matching[start : start + _SUMMED_AT_ONCE]
                summaries = summaries_of(tx, [run for run in some if not wanted.shadow or _has_shadow(tx, run)])
            yield from summaries
        if len(rows) < PAGE:
            return
        place = (looked_at[-1].started_at, looked_at[-1].run_id)


def newest_run(store: Store) -> str:
    """The id of the last run to begin that is no sub-agent."""
    with store.read() as tx:
        sql = "SELECT run_id FROM runs WHERE parent_id IS NULL ORDER BY started_at DESC, run_id DESC LIMIT 1"
        found = tx.execute(sql).fetchone()
    if found is None:
        raise AuditError(f"The store at {store.where} has no run yet. Run a governed agent first.")
    return str(found[0])


def find_run(tx: Transaction, prefix: str) -> Run:
    sql = f"SELECT {runs.COLUMNS} FROM runs WHERE run_id >= ? ORDER BY run_id LIMIT 2"
    rows = tx.execute(sql, (prefix,)).fetchall() if prefix and prefix.isprintable() else []
    found = [Run(*row) for row in rows if row[0].startswith(prefix)]
    if not found:
        raise AuditError(f"No run's id starts with {prefix!r}. `runs list` shows the ids.")
    if len(found) > 1 and found[0].run_id != prefix:
        raise AuditError(f"{prefix!r} could be {found[0].run_id} or {found[1].run_id}. Give more of the id.")
    return found[0]


def _has_shadow(tx: Transaction, run: Run) -> bool:
    return any(has_shadow(record) for record in records.of_run(tx, run.run_id))
