"""The records that match a filter, streamed in short transactions."""

import heapq
from collections.abc import Callable, Iterator
from typing import Any

from ..store import Store, records
from ..store.records import LANE_SIZE, Record
from .filters import Filter

# Called with how many records have been looked at, and how many there are to look at.
Progress = Callable[[int, int], None]

# A transaction looks at this many records, however few of them match.
WINDOW = 500
_OF_A_TOOL = "kind IN ('tool', 'tool_result', 'operation', 'operation_result', 'approval')"
# The completion of a blocked call is itself "allowed", and must not pass for an allowed call.
_A_DECISION = "(verdict <> 'allow' OR kind IN ('tool', 'model', 'operation'))"


def search(store: Store, wanted: Filter, progress: Progress | None = None) -> Iterator[Record]:
    """Oldest first, up to the record that was last when the search began."""
    tags = store.context_tags(wanted.context)
    clauses, values = content_clauses(wanted)
    for clause, bound in (("at >= ?", wanted.since), ("at < ?", wanted.until)):
        if bound is not None:
            clauses.append(clause)
            values.append(bound)
    clauses += ["EXISTS (SELECT 1 FROM run_tags WHERE tag = ? AND run_tags.run_id = records.run_id)"] * len(tags)
    where = " AND ".join(["id >= ? AND id < ?", *clauses])
    spans = _spans(store, tags)
    done, total = 0, sum(map(len, spans))

    def of_lane(span: range) -> Iterator[Record]:
        nonlocal done
        first = span.start
        while first < span.stop:
            stop = min(first + WINDOW, span.stop)
            with store.read() as tx:
                sql = f"SELECT {records.COLUMNS} FROM records WHERE {where} ORDER BY id"
                rows = tx.execute(sql, (first, stop, *values, *tags)).fetchall()
                following = tx.execute("SELECT min(id) FROM records WHERE id >= ?", (stop,)).fetchone()[0]
            for record in map(records.record_of, rows):
                if all(tag in record.body.get("tags", ()) for tag in tags) and (
                    not wanted.shadow or has_shadow(record)
                ):
                    yield record
            done += stop - first
            first = following or span.stop
            if progress:
                progress(done, total)

    return heapq.merge(*map(of_lane, spans), key=lambda record: record.at)


def content_clauses(wanted: Filter) -> tuple[list[str], list[Any]]:
    """SQL conditions on `records` for the filter's tools, verdicts, kinds and shadow, and their parameters."""
    clauses: list[str] = []
    values: list[Any] = []
    for column, names, also in (
        ("name", wanted.tools, [_OF_A_TOOL]),
        ("verdict", wanted.verdicts, [_A_DECISION]),
        ("kind", wanted.kinds, []),
    ):
        if names:
            clauses += [f"{column} IN ({', '.join('?' * len(names))})", *also]
            values += names
    if wanted.shadow:
        clauses.append("""body LIKE '%"shadow":{%'""")
    return clauses, values


def has_shadow(record: Record) -> bool:
    """SQL only narrows the search, since an agent's own data can have a key of that name."""
    return "shadow" in record.body


def _spans(store: Store, tags: list[str]) -> list[range]:
    """For each lane, the ids among which a match can be."""
    with store.read() as tx:
        spans = [range(lane * LANE_SIZE + 1, records.head(tx, lane)[0] + 1) for lane in range(tx.lanes)]
        if not tags:
            return spans
        sql = "SELECT min(id), max(id) FROM run_tags JOIN records ON records.run_id = run_tags.run_id WHERE tag = ?"
        low, high = tx.execute(sql, (tags[0],)).fetchone()
    return [] if low is None else [range(max(span.start, low), min(span.stop, high + 1)) for span in spans]
