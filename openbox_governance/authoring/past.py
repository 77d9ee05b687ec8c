"""A run's facts as they were at a moment of the record."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ..engine.facts import RunFacts
from ..policy import Charge
from ..store import Store, Transaction, runs


@dataclass(slots=True)
class Timeline:
    """`totals` has, for each limit's account, the time of each charge and the running total."""

    at: int = 0
    totals: dict[tuple[str, str | None], list[tuple[int, Decimal]]] = field(default_factory=dict)
    # By run and call, its charges with their places in `totals`.
    reserved: dict[str, dict[str, list[tuple[Charge, int]]]] = field(default_factory=dict)
    # By top-level run, the ids of the requests that wait.
    waiting: dict[str, set[str]] = field(default_factory=dict)


class PastFacts(RunFacts):
    """The engine's own counting, in a scratch store, with the record's time for its clock."""

    def __init__(self, store: Store, tx: Transaction, run: runs.Run, context: dict[str, Any], time: Timeline) -> None:
        super().__init__(store, tx, run, context)
        self._time = time

    def now(self) -> int:
        return self._time.at

    def waits(self) -> bool:
        return bool(self._time.waiting.get(self.root.run_id))

    def set_waiting(self, approval_id: str, waits: bool) -> None:
        requests = self._time.waiting.setdefault(self.root.run_id, set())
        (requests.add if waits else requests.discard)(approval_id)
        self.set_idle(waits)

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        totals = self._time.totals.get((rule_id, per))
        if not totals:
            return Decimal(0)
        start = 0 if window_seconds is None else self._time.at - round(window_seconds * 1e6)
        before = bisect_right(totals, start, key=lambda total: total[0])
        return totals[-1][1] - (totals[before - 1][1] if before else 0)

    def charge(self, charges: Sequence[Charge], activity_id: str | None = None) -> None:
        for charge in charges:
            total = self.spent(charge.rule_id, charge.per, None) + charge.amount
            totals = self._time.totals.setdefault((charge.rule_id, charge.per), [])
            if activity_id is not None:
                reserved = self._time.reserved.setdefault(self.run.run_id, {})
                reserved.setdefault(activity_id, []).append((charge, len(totals)))
            totals.append((self._time.at, total))

    def undo_charges(self, activity_id: str) -> None:
        """For a call that was let go and did not start. One that was refused at the time would have run."""
        for charge, place in self._time.reserved.get(self.run.run_id, {}).pop(activity_id, ()):
            totals = self._time.totals[charge.rule_id, charge.per]
            totals[place:] = [(at, total - charge.amount) for at, total in totals[place:]]
