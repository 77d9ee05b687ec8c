"""Runs, newest first."""

from collections.abc import Callable, Iterator

from ..store import Store, Transaction, queries, runs
from ..store.queries import Criteria
from ..store.runs import Run
from .filters import AuditError, Filter
from .search import criteria_of, holds_match
from .summary import RunSummary, summaries_of

PAGE = 100

# Few enough that a transaction stays short, and enough to spare a shared store most of its round trips.
_SUMMED_AT_ONCE = 17

_Query = Callable[[Transaction, Criteria, tuple[int, str], int], list[tuple[Run, bool]]]


def list_runs(store: Store, wanted: Filter, after: str | None = None) -> Iterator[RunSummary]:
    """The runs that began in the filter's period and hold a match. `after` is the last run of the page before.

    With a rule or a shadow verdict, it is the match that must be in the period, so a run may have begun earlier.
    """
    criteria = criteria_of(store, wanted)
    place = (2**62 if wanted.until is None else wanted.until, "")
    if after is not None:
        with store.read() as tx:
            last = find_run(tx, after)
        place = min(place, (last.started_at, last.run_id))
    yield from _listed(store, criteria, place, queries.runs_before)
    if criteria.times_the_verdict and criteria.since is not None:
        yield from _listed(store, criteria, place, queries.runs_open_at)


def _listed(store: Store, criteria: Criteria, place: tuple[int, str], query: _Query) -> Iterator[RunSummary]:
    while True:
        with store.read() as tx:
            page = query(tx, criteria, place, PAGE)
        matching = [run for run, matches in page if matches and _row_matches(criteria, run)]
        for start in range(0, len(matching), _SUMMED_AT_ONCE):
            with store.read() as tx:
                some = matching[start : start + _SUMMED_AT_ONCE]
                if criteria.reads_shadow:
                    some = [run for run in some if holds_match(tx, criteria, run.run_id)]
                summaries = summaries_of(tx, some)
            yield from summaries
        if len(page) < PAGE:
            return
        last = page[-1][0]
        place = (last.started_at, last.run_id)


def _row_matches(criteria: Criteria, run: Run) -> bool:
    return criteria.identity in (None, run.identity) and (not criteria.statuses or run.status in criteria.statuses)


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
