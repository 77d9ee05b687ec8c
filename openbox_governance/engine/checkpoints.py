"""Paused runs whose state the server keeps for their agent.

A resumer claims a run with a token of its own, and sends that token with each event. The claim lapses unless it is
renewed, and then another token may take its place. The clock decides only when that may happen: from then on the old
token is refused, in the same transaction that would have judged its event. Every step here may be repeated.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from ..protocol.checkpoints import TAKEN_OVER
from ..protocol.events import GovernanceEvent
from ..store import Store, Transaction, paused, runs
from ..store.paused import Saved

Step = Literal["renew", "spend", "release"]


class NotResumable(Exception):
    """The run's state is not the caller's to take or to change. `code` is for the reply."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def honour_claim(tx: Transaction, event: GovernanceEvent) -> bool:
    """Whether the event's sender still holds its run, whose lane is locked. A call's start spends the saved state."""
    token = event.additions.claim
    if token is None or (saved := paused.find(tx, event.run_id)) is None:
        return True
    is_start = event.kind in ("tool", "model")
    if saved.holder is None:
        # Whoever saved the state may have heard no answer, and then ends the run.
        return saved.saved_by == token and not is_start
    if saved.holder == token and is_start and not saved.spent:
        paused.commit(tx, event.run_id, token)
    return saved.holder == token


class Checkpoints:
    """The saved states of one agent. To it, another agent's run does not exist."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store, self._owner = store, owner

    def save(self, run_id: str, token: str, state: str, marks: Mapping[str, Sequence[str]]) -> None:
        """A run that has a state already is saved again only by the holder of its claim."""
        tagged = {approval_id: self._tags(names) for approval_id, names in marks.items()}
        with self._store.write(durable=True) as tx:
            run, saved = self._open_run(tx, run_id)
            if saved is not None and saved.saved_by == token:
                return
            if saved is not None and saved.holder != token:
                raise _taken_over(run_id)
            paused.put(tx, run_id, run.workflow_id, run.agent, state, tagged, owner=self._owner, saved_by=token)

    def claim(self, run_id: str, token: str) -> tuple[str, bool]:
        """The state, and whether it has been spent."""
        with self._store.write() as tx:
            run, saved = self._open_run(tx, run_id)
            if saved is None or saved.owner != self._owner:
                raise _no_state(run)
            # A token that has saved the run is finished. Its claim has come again, from a replica that was slow.
            if saved.saved_by == token or (saved.holder != token and saved.is_held()):
                raise NotResumable("claimed", f"Run {run_id} is already being resumed, so there is nothing to do here.")
            return paused.claim(tx, run_id, token), saved.spent

    def hold(self, run_id: str, token: str, step: Step) -> None:
        with self._store.write(durable=step == "spend") as tx:
            _, saved = self._open_run(tx, run_id)
            if saved is None or saved.owner != self._owner or saved.holder != token:
                raise _taken_over(run_id)
            if step == "release":
                paused.release(tx, run_id)
            elif step == "spend":
                paused.commit(tx, run_id, token)
            else:
                paused.renew(tx, run_id)

    def find(self, marks: Sequence[str]) -> list[tuple[str, str, str]]:
        with self._store.read() as tx:
            return paused.holding(tx, self._tags(marks))

    def resumable(self, after: tuple[int, str], limit: int) -> list[Saved]:
        with self._store.read() as tx:
            return paused.waiting_for(tx, self._owner, after, limit)

    def _open_run(self, tx: Transaction, run_id: str) -> tuple[runs.Run, Saved | None]:
        run = runs.find_locked(tx, run_id)
        if run is None or run.owner != self._owner:
            raise NotResumable(
                "not_paused", f"The policy server has no run {run_id} for this key. See approvals.resumable()."
            )
        if run.status == "abandoned":
            raise NotResumable(
                "outcome_unknown",
                f"The process that held run {run_id} died, so the outcome of its last call is unknown. Nothing is "
                "retried: look at the run in the server's console, check the effect, then start a new run.",
            )
        if run.ended_at is not None:
            raise NotResumable("not_paused", f"Run {run_id} is not paused: it is {run.status}.")
        return run, paused.find_locked(tx, run_id)

    def _tags(self, marks: Sequence[str]) -> list[str]:
        return [self._store.tag("paused call of", self._owner, mark) for mark in dict.fromkeys(marks)]


def _taken_over(run_id: str) -> NotResumable:
    return NotResumable("taken_over", f"Run {run_id} is not held by this process. {TAKEN_OVER}")


def _no_state(run: runs.Run) -> NotResumable:
    if run.status != "paused":
        return NotResumable("not_paused", f"Run {run.run_id} is not paused: it is {run.status}.")
    return NotResumable(
        "not_paused",
        f"Run {run.run_id} is paused, but the policy server does not have its state. If it paused with "
        'checkpoints="local", resume it with that option and the store that it used. Otherwise its state is still '
        "on its way, or its process died first and an approver can stop the run.",
    )
