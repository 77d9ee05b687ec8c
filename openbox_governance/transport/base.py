"""The seam between the outbox and whatever gives verdicts."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import Unanswered, Verdict


@dataclass(slots=True)
class Attempt:
    """One try at a request. Times are on the monotonic clock."""

    deadline: float
    # Someone waits for its answer.
    is_gate: bool = True
    # An earlier attempt failed, and may have been recorded all the same.
    is_retry: bool = False
    began: float = field(default_factory=time.monotonic)
    # It had to wait for one of our own connections, or for an earlier event that did.
    is_crowded: bool = False
    # Work that outlived its deadline and could not be stopped. The next attempt takes it over.
    unfinished: Future[Verdict] | None = None

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Transport(Protocol):
    """The coroutines run on the outbox's loop. Each ends by its deadline, with an answer or with `Unanswered`."""

    def evaluate_at_once(self, event: GovernanceEvent) -> Verdict | None:
        """The verdict, if it can be had on the caller's thread without waiting. It never raises."""

    def poll_at_once(self, run_id: str, activity_id: str) -> ApprovalStatus | None:
        """As `evaluate_at_once`."""

    async def evaluate(self, event: GovernanceEvent, attempt: Attempt) -> Verdict: ...

    async def poll(self, workflow_id: str, run_id: str, activity_id: str, attempt: Attempt) -> ApprovalStatus:
        """A request that the other side does not know is `Unanswered`."""

    async def validate_key(self, attempt: Attempt) -> bool: ...

    def out_of_time(self, attempt: Attempt) -> Unanswered:
        """The fault of an attempt whose deadline has passed."""

    async def disconnect(self) -> None:
        """Let go of what belongs to the loop. It is called before `close`, if the loop ever ran."""

    def close(self) -> None: ...

    def after_fork(self) -> None: ...


class BatchTransport(Protocol):
    """A transport whose other side may take several events at once."""

    @property
    def takes_batches(self) -> bool: ...

    async def evaluate_batch(self, events: Sequence[GovernanceEvent], attempt: Attempt) -> list[Verdict] | None:
        """The verdicts on the first so many of the events, or None if the request failed as a whole."""
