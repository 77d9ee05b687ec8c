"""The record as a feed: each row once, in pages, while others write.

Ids are not committed in order across lanes. Within a lane they are, since a writer holds the lane until it commits. So
any view of the store has an unbroken start of each lane, and a place in each lane says exactly what has been read.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..store import Store, Transaction, feed
from ..store.feed import Link
from ..store.records import LANE_SIZE, Record
from .cursors import START, BadCursor, Cursor, LostCursor
from .export import ROWS_AT_ONCE, rows_of
from .filters import Filter
from .search import criteria_of, matching

MAX_PAGE = 1000
# A page ends early, once its records' bodies are this long.
PAGE_CHARACTERS = 2_000_000
_FIRST_ERA = "0" * 8
_ALL = Filter()


@dataclass(frozen=True, slots=True)
class Page:
    """Each row comes with the cursor that follows it. `cursor` also follows the records that a filter left out."""

    rows: list[tuple[dict[str, Any], Cursor]]
    cursor: Cursor
    is_empty: bool


def read_page(store: Store, after: str = START, limit: int = MAX_PAGE, wanted: Filter = _ALL) -> Page:
    """The next `limit` records at most, oldest first. With a filter, those of them that match it."""
    name = store.tag("feed")[:8]
    with store.read() as tx:
        era = _eras(feed.restores(tx))[-1]
        ends = {link.id // LANE_SIZE: link for link in ([] if after == START else _ends_of(tx, name, after))}
        links = list(_following(tx, ends, limit))
    rows, given = {row["id"]: row for row in rows_of(store, _matching(store, links, wanted))}, []
    for link in links:
        ends[link.id // LANE_SIZE] = link
        if link.id in rows:
            given.append((rows[link.id], Cursor.at(name, era, ends.values())))
    return Page(given, Cursor.at(name, era, ends.values()), is_empty=not links)


def _following(tx: Transaction, ends: dict[int, Link], limit: int) -> Iterator[Link]:
    lanes = [feed.links_after(tx, ends[lane].id if lane in ends else lane * LANE_SIZE) for lane in range(tx.lanes)]
    size = 0
    for link in islice(heapq.merge(*lanes, key=lambda link: link.at), limit):
        yield link
        if (size := size + link.size) >= PAGE_CHARACTERS:
            return


def _matching(store: Store, links: list[Link], wanted: Filter) -> Iterator[Record]:
    spans: dict[int, range] = {}
    for link in links:
        lane = link.id // LANE_SIZE
        spans[lane] = range(spans[lane].start if lane in spans else link.id, link.id + 1)
    criteria = criteria_of(store, wanted)
    for span in spans.values():
        for first in range(0, len(span), ROWS_AT_ONCE):
            with store.read() as tx:
                found = matching(tx, criteria, span[first : first + ROWS_AT_ONCE])
            yield from found


def _eras(restores: list[Record]) -> list[str]:
    return [_FIRST_ERA, *(restore.hash[:8] for restore in restores)]


def _ends_of(tx: Transaction, name: str, text: str) -> list[Link]:
    """The last record that the cursor's reader has from each lane. Their hashes cover all that it has read."""
    cursor = Cursor.read(text)
    if cursor.store != name:
        raise BadCursor(f"This cursor is from another store. Read that store, or read this one from {START!r}.")
    ends = feed.links_at(tx, cursor.ids)
    if Cursor.at(name, cursor.era, ends) == cursor:
        return ends
    cause = "The store no longer holds all the records that this cursor follows"
    if (rewound := _rewound(tx, cursor)) is not None:
        raise LostCursor(
            f"{cause}, because it was restored from a backup. Keep your copy of them. To go on with nothing skipped "
            f"or repeated, use this cursor: {rewound}"
        )
    raise LostCursor(
        f"{cause}: it was restored from a backup, or its record was cut or rewritten. Keep your copy of them. Read "
        f"again from {START!r}, and leave out each row whose `hash` you have."
    )


def _rewound(tx: Transaction, cursor: Cursor) -> Cursor | None:
    """The part of what the reader has that the backup had too, if the record shows where the backup ended."""
    eras = _eras(restores := feed.restores(tx))
    if cursor.era not in eras[:-1]:
        return None
    if (last_ids := restores[eras.index(cursor.era)].body.get("last_ids")) is None:  # it has been pruned
        return None
    kept = {record_id // LANE_SIZE: record_id for record_id in last_ids}
    ids = [min(record_id, kept[record_id // LANE_SIZE]) for record_id in cursor.ids if record_id // LANE_SIZE in kept]
    rewound = Cursor.at(cursor.store, eras[-1], feed.links_at(tx, ids))
    # A later record was written between the restore and its being recorded, so the reader cannot have it.
    is_shared = len(rewound.ids) == len(ids) and rewound.newest <= cursor.newest
    return rewound if is_shared else None
