"""Runs, newest first."""

from collections.abc import Iterator

from ..store import Store, Transaction, queries, records, runs
from ..store.runs import Run
from .filters import AuditError, Filter
from .search import criteria_of, has_shadow
from .summary import RunSummary, summaries_of

PAGE = 100

# Few enough that a transaction stays short, and enough to spare a shared store most of its round trips.
_SUMMED_AT_ONCE = 17


def list_runs(store: Store, wanted: Filter, after: str | None = None) -> Iterator[RunSummary]:
    """The runs that began in the filter's period and hold a match. `after` is the last run of the page before."""
    criteria = criteria_of(store, wanted)
    place = (2**62 if wanted.until is None else wanted.until, "")
    if after is not None:
        with store.read() as tx:
            last = find_run(tx, after)
        place = min(place, (last.started_at, last.run_id))
    while True:
        with store.read() as tx:
            page = queries.runs_before(tx, criteria, place, PAGE)
        matching = [run for run, matches in page if matches]
        for start in range(0, len(matching), _SUMMED_AT_ONCE):
            with store.read() as tx:
                some = matching[start : start + _SUMMED_AT_ONCE]
                summaries = summaries_of(tx, [run for run in some if not wanted.shadow or _has_shadow(tx, run)])
            yield from summaries
        if len(page) < PAGE:
            return
        last = page[-1][0]
        place = (last.started_at, last.run_id)


def newest_run(store: Store) -> str:
    """The id of the last run to begin that is no sub-agent."""
    with store.read() as tx:
        found = runs.newest_top_level_id(tx)
    if found is None:
        raise AuditError(f"The store at {store.where} has no run yet. Run a governed agent first.")
    return found


def find_run(tx: Transaction, prefix: str) -> Run:
    found = runs.with_id_prefix(tx, prefix, 2) if prefix and prefix.isprintable() else []
    if not found:
        raise AuditError(f"No run's id starts with {prefix!r}. `runs list` shows the ids.")
    if len(found) > 1 and found[0].run_id != prefix:
        raise AuditError(f"{prefix!r} could be {found[0].run_id} or {found[1].run_id}. Give more of the id.")
    return found[0]


def _has_shadow(tx: Transaction, run: Run) -> bool:
    return any(has_shadow(record) for record in records.of_run(tx, run.run_id))
