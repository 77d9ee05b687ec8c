"""The records that match a filter, streamed in short transactions."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from ..store import Store, Transaction, queries, records
from ..store.queries import Criteria
from ..store.records import LANE_SIZE, Record
from .filters import Filter

# Called with how many records have been looked at, and how many there are to look at.
Progress = Callable[[int, int], None]

# A transaction looks at this many records, however few of them match.
WINDOW = 500


def search(store: Store, wanted: Filter, progress: Progress | None = None) -> Iterator[Record]:
    """Oldest first, up to the record that was last when the search began."""
    criteria = criteria_of(store, wanted)
    spans = _spans(store, criteria.tags, wanted.since)
    done, total = 0, sum(map(len, spans))

    def of_lane(span: range) -> Iterator[Record]:
        nonlocal done
        first = span.start
        while first < span.stop:
            stop = min(first + WINDOW, span.stop)
            with store.read() as tx:
                found = matching(tx, criteria, range(first, stop))
                following = records.next_id(tx, stop)
            yield from found
            done += stop - first
            first = following or span.stop
            if progress:
                progress(done, total)

    return heapq.merge(*map(of_lane, spans), key=lambda record: record.at)


def matching(tx: Transaction, criteria: Criteria, ids: range) -> list[Record]:
    return [
        record
        for record in queries.matching_records(tx, criteria, ids)
        if all(tag in record.body.get("tags", ()) for tag in criteria.tags)
        and (not criteria.shadow or has_shadow(record))
    ]


def criteria_of(store: Store, wanted: Filter) -> Criteria:
    """The filter in the store's terms, where a context value is a tag."""
    tags = store.context_tags(wanted.context)
    return Criteria(
        wanted.since, wanted.until, wanted.tools, wanted.verdicts, wanted.kinds, tags, wanted.shadow, wanted.identity
    )


def has_shadow(record: Record) -> bool:
    """Whether a shadow rule matched. The query cannot tell, since an agent's own data can have a key of that name."""
    return "shadow" in record.body


def _spans(store: Store, tags: Sequence[str], since: int | None) -> list[range]:
    """For each lane, the ids among which a match can be."""
    with store.read() as tx:
        spans = [range(lane * LANE_SIZE + 1, records.head(tx, lane)[0] + 1) for lane in range(tx.lanes)]
        if since is not None:
            spans = queries.ids_since(tx, since, spans)
        if not tags:
            return spans
        tagged = queries.ids_with_tag(tx, tags[0])
    return [range(max(span.start, tagged.start), min(span.stop, tagged.stop)) for span in spans]
