"""Reading past a damaged record, for a list that must still show the others. `verify` is what reports the damage."""

import contextlib
from collections.abc import Iterator, Sequence

from ..store import Store, StoreError, by_time
from ..store.database import Unavailable
from ..store.records import Record, record_of

_AT_ONCE = 250


@contextlib.contextmanager
def unless_damaged() -> Iterator[None]:
    """Leave the block if a record cannot be read, or has the wrong shape. A store that is down still raises."""
    try:
        yield
    except Unavailable:
        raise
    except (StoreError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        pass


def readable(store: Store, ids: Sequence[int]) -> dict[int, Record]:
    """Those of these records that can be read, by id."""
    found: dict[int, Record] = {}
    for start in range(0, len(ids), _AT_ONCE):
        batch, rows = ids[start : start + _AT_ONCE], None
        with unless_damaged(), store.read() as tx:
            rows = by_time.rows_with_ids(tx, batch)
        if rows is None and len(batch) > 1:  # text that is not UTF-8 fails the whole query
            for record_id in batch:
                found |= readable(store, [record_id])
        for row in rows or ():
            with unless_damaged():
                found[row[0]] = record_of(row)
    return found
