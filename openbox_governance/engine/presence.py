"""Whether the agent behind a request still waits for the answer, and for how long it will."""

from dataclasses import dataclass
from typing import Literal

from ..store import Transaction, waiting
from ..store.approvals import Request
from ..store.clock import now
from ..store.runs import Run
from .approvals import Details

# A poll is noted only this long after the last one that was, so most polls write nothing.
_NOTED_EVERY = 10 * 10**6
# For a slow network, or a poll that waits its turn.
_GRACE = 10 * 10**6
# For a client that does not say how often it polls.
_ASSUMED_INTERVAL_MS = 15_000


@dataclass(frozen=True, slots=True)
class Presence:
    """A "paused" run does not poll, and needs no process until it is resumed."""

    state: Literal["polling", "paused", "silent"]
    polled_at: int
    # When the request expires or the agent stops waiting, whichever comes first.
    deadline: int


def note_poll(tx: Transaction, request: Request) -> None:
    due = now() - _NOTED_EVERY
    if request.requested_at <= due and waiting.polled_at(tx, request) <= due:
        waiting.note_poll(tx, request.id)


def presence_of(tx: Transaction, request: Request, details: Details, run: Run) -> Presence:
    """For a request that waits, or that is approved and not yet used."""
    said, polled_at, deadline = details.event.additions, waiting.polled_at(tx, request), request.expires_at
    if run.status == "paused" or (said.gates_again == "always" and not said.waits):
        return Presence("paused", polled_at, deadline)
    if said.max_wait_ms is not None:
        deadline = min(deadline, request.requested_at + 1000 * max(said.max_wait_ms, 0))
    patience = _NOTED_EVERY + _GRACE + 2000 * max(said.poll_interval_ms or _ASSUMED_INTERVAL_MS, 0)
    return Presence("silent" if now() - polled_at > patience else "polling", polled_at, deadline)
