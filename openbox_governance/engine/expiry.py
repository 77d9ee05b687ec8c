"""Expiring the requests that nobody answered, without waiting for their agents to ask."""

from ..store import Store, approvals, runs
from .approvals import Requests

_AT_ONCE = 20


def expire_overdue(store: Store) -> int:
    """Expire a few of the requests that are past their deadlines. Returns how many it found."""
    with store.read() as tx:
        overdue = approvals.overdue(tx, _AT_ONCE)
    for seen in overdue:
        with store.write() as tx:
            run = runs.find_locked(tx, seen.run_id)
            # Read again under the lock, since a poll or another replica may have been first.
            if run is not None and (request := approvals.find(tx, seen.id)) is not None:
                Requests(tx, run).expire_if_due(request)
    return len(overdue)
