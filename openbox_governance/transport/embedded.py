"""The transport to an engine in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeVar

from ..blocking import Finished, own_work
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import StoreFault, Unanswered, Verdict

T = TypeVar("T")


class EmbeddedEngine(Protocol):
    def evaluate(self, event: GovernanceEvent) -> Verdict: ...

    def poll(self, run_id: str, activity_id: str) -> ApprovalStatus | None: ...

    def close(self) -> None: ...


class EmbeddedTransport:
    """Calls the engine at once, on the caller's thread. That costs less than a hop to another, and keeps the order."""

    def __init__(self, engine: EmbeddedEngine) -> None:
        self._engine = engine

    def evaluate(
        self, event: GovernanceEvent, after: Sequence[Future[Verdict]], *, gate: bool = True, last: bool = False
    ) -> Future[Verdict]:
        return _call(lambda: self._engine.evaluate(event))

    def poll(self, workflow_id: str, run_id: str, activity_id: str) -> Future[ApprovalStatus]:
        def ask() -> ApprovalStatus:
            if (status := self._engine.poll(run_id, activity_id)) is None:
                raise Unanswered("the store does not hold this request for approval")
            return status

        return _call(ask)

    def validate_key(self) -> Future[bool]:
        return Finished(True)

    def close(self) -> None:
        with own_work():
            self._engine.close()

    def after_fork(self) -> None:
        """The store looks after its own connection."""


def _call(work: Callable[[], T]) -> Future[T]:
    try:
        with own_work():
            return Finished(work())
    except Exception as fault:
        failed: Future[T] = Future()
        failed.set_exception(fault if isinstance(fault, Unanswered) else StoreFault(fault))
        return failed
