"""`governance.approvals`: the requests that wait for a person."""

from openbox_core.errors import OpenBoxError

from .run import waking
from .store import Database, approvals, records
from .store.approvals import Approval


class Approvals:
    def __init__(self, store: Database) -> None:
        self._store = store

    def pending(self) -> list[Approval]:
        with self._store.read() as tx:
            return approvals.pending(tx)

    def approve(self, approval_id: str, *, by: str, reason: str | None = None) -> None:
        self._decide(approval_id, "approved", by, reason)

    def reject(self, approval_id: str, *, by: str, reason: str | None = None) -> None:
        self._decide(approval_id, "rejected", by, reason)

    def _decide(self, approval_id: str, state: str, by: str, reason: str | None) -> None:
        with self._store.write(durable=True) as tx:
            found = approvals.decide(tx, approval_id, state, reason)
            if found is None:
                raise OpenBoxError(f"No request {approval_id!r} is waiting. See approvals.pending().")
            body = {"by": by, "reason": reason}
            records.append(
                tx, records.Record(found.run_id, found.activity_id, "approval", found.tool, state, None, body)
            )
        waking.wake(found.run_id)
