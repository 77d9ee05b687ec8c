"""The records that match a filter, streamed in short transactions."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..store import Store, Transaction, damage, queries, records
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
        and _shadow_matches(criteria, record.rule_id, record.body)
    ]


def matching_ids(tx: Transaction, criteria: Criteria, run_ids: Sequence[str]) -> set[int]:
    """The ids of these runs' records that match."""
    found = queries.candidates(tx, criteria, run_ids)
    return {record_id for record_id, rule, body in found if _shadow_matches(criteria, rule, damage.body_of(body))}


def holds_match(tx: Transaction, criteria: Criteria, run_id: str) -> bool:
    after, limit = 0, 1
    while found := queries.candidates(tx, criteria, [run_id], after, limit):
        if any(_shadow_matches(criteria, rule, damage.body_of(body)) for _, rule, body in found):
            return True
        after, limit = found[-1][0], WINDOW
    return False


def criteria_of(store: Store, wanted: Filter) -> Criteria:
    """The filter in the store's terms, where a context value is a tag."""
    tags = store.context_tags(wanted.context)
    shadow = wanted.shadow or bool(wanted.shadow_verdicts)
    content = (wanted.tools, wanted.verdicts, wanted.kinds, tags, shadow, wanted.identity)
    return Criteria(wanted.since, wanted.until, *content, wanted.rules, wanted.shadow_verdicts, wanted.statuses)


def _shadow_matches(criteria: Criteria, rule_id: str | None, body: Mapping[str, Any]) -> bool:
    """The query cannot tell, since an agent's own data can have a key named "shadow"."""
    if not criteria.reads_shadow:
        return True
    shadow = body.get("shadow") or {}
    if criteria.shadow and not (shadow and shadow["verdict"] in (criteria.shadow_verdicts or [shadow["verdict"]])):
        return False
    is_the_real_rule = criteria.rule_may_be_real and (rule_id or queries.NO_RULE) in criteria.rules
    return not criteria.rules or is_the_real_rule or shadow.get("rule_id") in criteria.rules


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
