"""Making the requests that waited through an upgrade searchable, which a migration's SQL cannot do."""

from ..store import Store, approvals, runs, waiting
from .approvals import Requests


def index_older_requests(store: Store) -> None:
    with store.read() as tx:
        ids = waiting.unindexed(tx)
    for approval_id in ids:
        with store.write() as tx:
            seen = approvals.find(tx, approval_id)
            run = runs.find_locked(tx, seen.run_id) if seen else None
            waiting.remove(tx, approval_id)
            # Read again under the lock, since it may have been decided.
            if run is not None and (request := approvals.find(tx, approval_id)) is not None:
                Requests(tx, run).index(request)
