"""A run with its parents, inside one transaction: what rules may know of them, and what an action adds."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ..policy import Charge, Decision
from ..protocol.events import GovernanceEvent
from ..store import Store, Transaction, approvals, facts, records, reservations, runs
from ..store.clock import now
from ..store.runs import Run
from .freezes import RunFreezes
from .provenance import Provenance


class RunFacts:
    """Implements the policy's `Facts`. `line` is the run and then each of its parents, up to `root`."""

    def __init__(
        self, store: Store, tx: Transaction, run: Run, context: dict[str, Any], line: Sequence[Run] = ()
    ) -> None:
        self.store, self.tx, self.run = store, tx, run
        self.line = list(line) or [run]
        # For an event that was decided locally, `run.seconds` as it was then.
        self.seconds: float | None = None
        while (parent_id := self.line[-1].parent_id) and (parent := runs.find(tx, parent_id)):
            self.line.append(parent)
        self.root = self.line[-1]
        self.freezes = RunFreezes(store, tx, self.line, context)
        session_id = context.get("session_id")
        self.session = None if session_id is None else session_tag(store, run.owner, session_id)
        self.scopes = [f"run {run.root_id}", self.session] if self.session else [f"run {run.root_id}"]
        self.provenance = Provenance(store, tx, run, self.root, self.session)

    def now(self) -> int:
        return now()

    def halted(self) -> Decision | None:
        for run in self.line:
            if run.halted is not None:
                return Decision("halt", *json.loads(run.halted))
        return self.freezes.halt()

    def halt(self, rule_id: str | None, reason: str) -> None:
        if self.run.halted is None:
            runs.change(self.tx, self.run, halted=json.dumps([rule_id, reason]))

    def usage(self) -> dict[str, Any]:
        root = self.root
        busy = (root.idle_since or self.now()) - root.started_at - root.idle_total
        return {
            "tool_calls": root.tool_calls,
            "model_calls": root.model_calls,
            "tokens": root.tokens,
            "cost_usd": root.cost_usd,
            "unpriced_calls": root.unpriced_calls,
            "seconds": max(busy, 0) / 1e6 if self.seconds is None else self.seconds,
            "depth": self.run.depth,
        }

    def own_cost(self) -> dict[str, Any]:
        """The part of `usage` that depends on prices, at those of the agent's own file."""
        return {"cost_usd": self.root.own_cost_usd, "unpriced_calls": self.root.own_unpriced_calls}

    def count(self, **amounts: float) -> None:
        for run in self.line:
            runs.change(self.tx, run, **{name: getattr(run, name) + amount for name, amount in amounts.items()})

    def set_idle(self, idle: bool) -> None:
        """Stop the clock of `budgets.seconds`, or start it again once no request of the run or its sub-agents waits."""
        root = self.root
        if idle and root.idle_since is None:
            runs.change(self.tx, root, idle_since=self.now())
        elif not idle and root.idle_since is not None and not self.waits():
            waited = max(self.now() - root.idle_since, 0)
            runs.change(self.tx, root, idle_since=None, idle_total=root.idle_total + waited)

    def waits(self) -> bool:
        return approvals.any_pending_under(self.tx, self.root.run_id)

    def used(self) -> set[str]:
        self._lock_session()
        return facts.used_tools(self.tx, self.scopes)

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        self._lock_session()  # always before an account
        return facts.spent(self.tx, self._account(rule_id, per), window_seconds)

    def stands(self, text: str, layer: str = "") -> bool:
        return self.provenance.vouches_for(text, layer)

    def charge(self, charges: Sequence[Charge], activity_id: str | None = None) -> None:
        """Add to the limits. With an `activity_id`, they are given back if that call turns out not to have run."""
        reserved = []
        for charge in charges:
            account = self._account(charge.rule_id, charge.per)
            at = facts.charge(self.tx, charge.rule_id, account, charge.amount)
            reserved.append(reservations.Reserved(charge.rule_id, account, at, charge.amount))
        if reserved and activity_id is not None:
            reservations.keep(self.tx, self.run.run_id, activity_id, reserved)

    def give_back(self, activity_id: str) -> list[str]:
        """Undo the charges of a call that never started. Returns the ids of their rules."""
        reserved = sorted(reservations.release(self.tx, self.run.run_id, activity_id))
        for each in reserved:
            self._lock_session()
            facts.give_back(self.tx, each.account, each.at, each.amount)
        return [each.rule_id for each in reserved]

    def was_given_up(self, activity_id: str) -> bool:
        return reservations.is_released(self.tx, self.run.run_id, activity_id)

    def admit(self, event: GovernanceEvent) -> None:
        """The action is going ahead, so from now on it counts."""
        if event.kind == "tool":
            facts.note_use(self.tx, self.scopes[0], self.session, str(event.name))
            self.count(tool_calls=1)
        elif event.kind == "model":
            self.count(model_calls=1)
            if not self.has_passed(event.prompt):
                runs.change(self.tx, self.run, prompt_tag=self.store.tag("prompt", str(event.prompt)))

    def has_passed(self, prompt: object) -> bool:
        return self.run.prompt_tag == self.store.tag("prompt", str(prompt))

    def note_asked(self, prompt: object) -> None:
        facts.note_asked(self.tx, self._prompt_tag(prompt))

    def note_approved(self, prompt: object) -> None:
        # With no session the yes counts for no later call, so there is nothing to keep.
        (facts.note_approved if self.session else facts.forget_asked)(self.tx, self._prompt_tag(prompt))

    def approvals_of(self, prompts: list[str]) -> dict[str, bool]:
        """For each of these prompts that a person was asked about, whether it had its yes the last time."""
        by_tag = {self._prompt_tag(prompt): prompt for prompt in prompts}
        asked = facts.asked_among(self.tx, list(by_tag))
        # With no session, the yes may have been given in another chat.
        return {by_tag[tag]: is_approved for tag, is_approved in asked.items() if self.session or not is_approved}

    def append(self, entry: records.Entry) -> int:
        return records.append(self.tx, self.run.lane, entry)

    def _lock_session(self) -> None:
        """A session's runs are in different lanes, and two of them must not each miss the other's tool."""
        if self.session:
            self.tx.lock(self.session)

    def _prompt_tag(self, prompt: object) -> str:
        return self.store.tag("asked prompt", self.session or self.run.owner, str(prompt))

    def _account(self, rule_id: str, per: str | None) -> str:
        return self.store.tag("limit", rule_id, *(() if per is None else (per,)))


def session_tag(store: Store, owner: str, session_id: object) -> str:
    return store.tag("session", owner, str(session_id))
