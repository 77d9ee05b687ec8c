"""Removing content from the record, and recording that it was removed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..store import Store, Transaction, approvals, erasures, freezes, placeholders, provenance, records, run_tools, runs
from ..store.clock import as_text
from ..store.records import ERASURE, LANE_SIZE, Entry
from .filters import AuditError, Filter
from .search import Progress, search

# One transaction, and one erasure record, covers at most this many records.
BATCH = 500


@dataclass(frozen=True, slots=True)
class Erasure:
    """`open_runs` have matching records, but were left whole: their rules and approvals still read them.

    `freezes` are in force and hold the context's value, which they need in order to match.
    """

    records: int
    open_runs: tuple[str, ...]
    freezes: tuple[str, ...] = ()


def erase(
    store: Store,
    wanted: Filter,
    *,
    by: str,
    dry_run: bool = False,
    progress: Progress | None = None,
    would_end: Collection[str] = (),
) -> Erasure:
    """Erase the matching records of ended runs. Old copies stay in the database's files until `store.scrub()`.

    A dry run counts the runs in `would_end` as ended.
    """
    if not wanted.context and wanted.until is None:
        raise AuditError("Say what to erase: a context value, or a time before which everything goes.")
    # The erasure record keeps the context's names only. Even a keyed hash of a value would let a guess be checked.
    about = {
        "by": by,
        "context": sorted(wanted.context),
        "before": None if wanted.until is None else as_text(wanted.until),
    }
    count, is_open, last_run = 0, False, None
    open_runs: set[str] = set()
    batches: dict[int, list[_Target]] = {}
    for record in search(store, wanted, progress):
        if record.erased_by is not None or record.kind == ERASURE:
            continue
        if record.run_id != last_run:
            with store.read() as tx:
                run = runs.find(tx, last_run := record.run_id)
            # A run that ends meanwhile is still left whole, and not erased from its middle on.
            is_open = record.run_id in open_runs or (run is not None and run.ended_at is None)
            is_open = is_open and not (dry_run and record.run_id in would_end)
        if is_open:
            open_runs.add(record.run_id)
        elif dry_run:
            count += 1
        else:
            lane = record.id // LANE_SIZE
            target = _Target(record.id, record.run_id, record.name, record.body.get("approval_id"))
            batches.setdefault(lane, []).append(target)
            if len(batches[lane]) == BATCH:
                count += _erase_batch(store, lane, batches.pop(lane), about)
    count += sum(_erase_batch(store, lane, batch, about) for lane, batch in batches.items())
    return Erasure(count, tuple(sorted(open_runs)), tuple(_freezes_holding(store, wanted)))


@dataclass(frozen=True, slots=True)
class _Target:
    id: int
    run_id: str
    name: str | None
    approval_id: str | None


def _freezes_holding(store: Store, wanted: Filter) -> list[str]:
    """The ids of the freezes in force that hold this context. An erasure leaves them, or it would lift them."""
    tags = set(store.context_tags(wanted.context))
    with store.read() as tx:
        return [each.id for each in freezes.in_force(tx) if tags and tags <= set(store.context_tags(each.context))]


def _erase_batch(store: Store, lane: int, batch: list[_Target], about: dict[str, Any]) -> int:
    with store.write(durable=True) as tx:
        records.lock_lane(tx, lane)
        erasure_id = records.head(tx, lane)[0] + 1
        # Another erasure may have taken some of them since they were found.
        erased = [target for target in batch if erasures.erase(tx, target.id, erasure_id)]
        if not erased:
            return 0
        body = about | {"count": len(erased), "records": _as_spans([target.id for target in erased])}
        records.append(tx, lane, Entry("", f"{ERASURE} {erasure_id}", ERASURE, None, None, None, body))
        for approval_id in {target.approval_id for target in erased if target.approval_id}:
            approvals.remove(tx, approval_id)
        for run_id in {target.run_id for target in erased}:
            _forget(tx, run_id)
            # A person's value may have been issued in any run of their session. Old age takes only the run's own.
            placeholders.erase(tx, run_id, whole_session=bool(about["context"]))
            run_tools.forget(tx, run_id, {each.name for each in erased if each.run_id == run_id and each.name})
    return len(erased)


def _forget(tx: Transaction, run_id: str) -> None:
    """Drop what the run's index derived from the erased records. Its saved state went when it ended."""
    left = {tag for record in records.of_run(tx, run_id) for tag in record.body.get("tags", ())}
    runs.erase_content(tx, run_id, keep_tags=left)
    provenance.drop_of_run(tx, run_id)


def _as_spans(ids: list[int]) -> list[list[int]]:
    spans: list[list[int]] = []
    for record_id in ids:
        if spans and spans[-1][1] == record_id - 1:
            spans[-1][1] = record_id
        else:
            spans.append([record_id, record_id])
    return spans
