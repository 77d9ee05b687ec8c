"""`governance.approvals`: the requests that wait for a person."""

from dataclasses import dataclass
from typing import Any

from openbox_core.errors import OpenBoxError

from .engine import Engine, masks
from .engine.asking import conclude
from .engine.family import Family
from .run import waking
from .store import approvals, runs
from .store.clock import now


@dataclass(frozen=True, slots=True)
class Approval:
    id: str
    run_id: str
    tool: str
    args: dict[str, Any]
    rule_id: str | None
    reason: str


class Approvals:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store

    def pending(self) -> list[Approval]:
        with self._store.read() as tx:
            return [
                Approval(r.id, r.run_id, r.tool, r.private["args"], r.rule_id, r.reason) for r in approvals.pending(tx)
            ]

    def approve(self, approval_id: str, *, by: str, reason: str | None = None) -> None:
        self._decide(approval_id, "approved", by, reason)

    def reject(self, approval_id: str, *, by: str, reason: str | None = None) -> None:
        self._decide(approval_id, "rejected", by, reason)

    def _decide(self, approval_id: str, state: str, by: str, reason: str | None) -> None:
        reason = masks.mask(self._engine.policy, reason)
        with self._store.write(durable=True) as tx:
            found = approvals.find(tx, approval_id)
            run = found and runs.find_locked(tx, found.run_id)
            if not found or not run or found.state != "pending" or found.expires_at <= now():
                raise OpenBoxError(f"No request {approval_id!r} is waiting. See approvals.pending().")
            conclude(Family(self._store, tx, run, {}), found, state, by, reason)
        waking.wake(found.run_id)
