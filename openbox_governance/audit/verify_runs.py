"""Checks the table of runs, which listings show and no hash covers, against the chained record."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..protocol.events import GovernanceEvent
from ..protocol.reading import read_event
from ..store import Store, Transaction, run_rows
from ..store.compaction import RunNames
from ..store.damage import unless_damaged
from ..store.migrations import SchemaState
from ..store.records import Record
from ..store.run_rows import Evidence, RunRow
from ..store.runs import key_name, shown_name
from .reading import event_of

PAGE = 100
# A row's times are read from the clock just before its record's. This allows for a stall or a corrected clock.
_SLACK = 3600 * 10**6
_OPEN = ("running", "paused")
_TOTALS = ("count of tool calls", "count of model calls", "count of tokens", "cost")


@dataclass(frozen=True, slots=True)
class Mismatch:
    """`depth` is set when only the totals differ, since the cause may then be the row of a sub-agent."""

    run_id: str
    problem: str
    depth: int | None = None


@dataclass(slots=True)
class _Told:
    """What one run's records say."""

    ending: Evidence | None = None
    last_pause_or_resume: Evidence | None = None
    is_erased: bool = False
    # Calls by kind and by verdict, or "replaces" for one that took the place of a pre-screen.
    calls: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    tokens: int = 0
    cost_usd: float = 0.0


def first_mismatch(store: Store) -> Mismatch | None:
    """A run whose row the record contradicts. Of runs with wrong totals, it is the deepest."""
    after, deepest = None, None
    while True:
        # A row changes in the transaction that writes its record, so they agree within one view.
        with store.read() as tx:
            rows = run_rows.page(tx, after, PAGE, store.schema)
            last = rows[-1].run_id if len(rows) == PAGE else None
            evidence = run_rows.evidence(tx, after, last)
            found = list(itertools.islice(_mismatches(tx, rows, evidence, store.schema), PAGE + 1))
        for mismatch in found:
            if mismatch.depth is None:
                return mismatch
            if deepest is None or mismatch.depth > (deepest.depth or 0):
                deepest = mismatch
        if (after := last) is None:
            return deepest


def _mismatches(
    tx: Transaction, rows: list[RunRow], evidence: Iterable[Evidence], schema: SchemaState
) -> Iterator[Mismatch]:
    unseen = {row.run_id: row for row in rows}
    firsts = {first.run_id: first for first in run_rows.first_records(tx, list(unseen), schema)} if rows else {}
    below = run_rows.totals_below(tx, list(unseen)) if rows else {}
    for run_id, records in itertools.groupby(evidence, key=lambda record: record.run_id):
        told = _read(records)
        if (row := unseen.pop(run_id, None)) is None:
            if told.ending or _opening_event(run_rows.first_records(tx, [run_id], schema)[0]):
                yield Mismatch(run_id, "is in the record, and was removed from the list of runs.")
            continue
        try:
            if what := _wrong_opening(tx, row, firsts[run_id]) or _wrong_ending(row, told):
                yield Mismatch(run_id, f"is listed with another {what} than its records show.")
            elif what := _wrong_total(row, told, below.get(run_id, (0, 0, 0, 0))):
                yield Mismatch(run_id, f"is listed with another {what} than its records show.", int(row.depth))
        except (TypeError, ValueError):  # SQLite lets a column hold a value of any type
            yield Mismatch(run_id, "is listed with a value that cannot be read.")
    for run_id in unseen:
        yield Mismatch(run_id, "is listed, and has no record.")


def _read(records: Iterable[Evidence]) -> _Told:
    told = _Told()
    for record in records:
        told.is_erased |= record.erased_by is not None
        if record.kind in ("tool", "model"):
            told.calls[record.kind, record.verdict] += 1
            told.calls[record.kind, "replaces"] += record.body is not None
        elif record.kind == "reply" and record.body:
            body = json.loads(record.body)
            told.tokens += body.get("tokens") or 0
            told.cost_usd += body.get("cost_usd") or 0
        elif record.kind == "run_ended":
            told.ending = record
        elif record.kind == "note" and record.name in ("paused", "resumed"):
            told.last_pause_or_resume = max(told.last_pause_or_resume or record, record, key=lambda note: note.id)
    return told


def names_at_start(store: Store, run_id: str) -> RunNames | None:
    """What the run's row should hold, going by its first record, which is stored whole."""
    with store.read() as tx, unless_damaged():
        (first,) = run_rows.first_records(tx, [run_id], store.schema)
        if event := _opening_event(first):
            return RunNames(event.workflow_id, shown_name(event.agent), str(first.body.get("identity")))
    return None


def _opening_event(first: Record) -> GovernanceEvent | None:
    """The event that made the run, unless it was erased."""
    event = read_event(raw) if isinstance(raw := first.body.get("event"), dict) else None
    return event if event and event.run_id == first.run_id else None


def _wrong_opening(tx: Transaction, row: RunRow, first: Record) -> str | None:
    parent = None if row.parent_id is None else run_rows.find(tx, row.parent_id)
    if abs(row.started_at - first.at) > _SLACK:
        return "start"
    if row.root_id != (parent.root_id if parent else row.run_id) and (parent or row.parent_id is None):
        return "parent"
    if row.identity is not None and not _has_its_identity(tx, row, first):
        return "identity"
    if (event := _opening_event(first)) is None:
        return None
    if row.workflow_id != event.workflow_id:
        return "workflow"
    recorded = event_of(first)
    if recorded.is_clipped and recorded.agent is None:
        return None  # it could not be scanned, so only its ids were recorded
    # A name that is not text is masked in another form in the record than in the row.
    if isinstance(recorded.agent, str | None) and row.agent != shown_name(event.agent):
        return "agent"
    named = event.additions.parent_run_id
    if row.parent_id is None:
        return None  # a parent that the engine could not see leaves none
    if named is not None and named.isprintable():
        return None if row.parent_id == named else "parent"
    return None if parent and parent.workflow_id == event.parent_workflow_id else "parent"


def _has_its_identity(tx: Transaction, row: RunRow, first: Record) -> bool:
    if row.owner and row.identity != key_name(str(row.owner)):
        return False
    if "identity" in first.body:
        return bool(row.identity == first.body["identity"])
    if row.owner or first.erased_by is not None:
        return True
    # An older version recorded no identity, so the upgrade gave the run its top run's agent.
    return row.identity == (run_rows.find(tx, row.root_id) or row).agent


def _wrong_ending(row: RunRow, told: _Told) -> str | None:
    if (ending := told.ending) is None:
        is_paused = told.last_pause_or_resume is not None and told.last_pause_or_resume.name == "paused"
        return "status" if row.status != _OPEN[is_paused] else "end" if row.ended_at is not None else None
    if row.status in _OPEN or (ending.body and row.status != _status_in(ending.body)):
        return "status"
    return "end" if row.ended_at is None or abs(row.ended_at - ending.at) > _SLACK else None


def _status_in(ending: str) -> object:
    body = json.loads(ending)
    # An ending that the engine wrote in a client's place names no policy, and has only a status.
    return read_event(body["event"]).status if "policy" in body else body.get("event", {}).get("status")


def _wrong_total(row: RunRow, told: _Told, below: tuple[float, ...]) -> str | None:
    if told.is_erased:
        return None
    bounds = [
        # A call that waited for approval was counted if it then started.
        (
            told.calls[kind, "allow"] - told.calls[kind, "replaces"],
            told.calls[kind, "allow"] + told.calls[kind, "require_approval"],
        )
        for kind in ("tool", "model")
    ]
    own = [*bounds, (told.tokens, told.tokens), (told.cost_usd, told.cost_usd)]
    listed = (row.tool_calls, row.model_calls, row.tokens, row.cost_usd)
    for name, total, theirs, (least, most) in zip(_TOTALS, listed, below, own, strict=True):
        nearest = min(max(total, theirs + least), theirs + most)
        if not math.isclose(total, nearest, rel_tol=1e-9, abs_tol=1e-9):
            return name
    return None
