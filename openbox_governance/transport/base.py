"""The seam between the kernel and whatever gives verdicts."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.verdicts import Verdict


class Transport(Protocol):
    """Each future ends within the time limit, with its answer or with `Unanswered`."""

    def evaluate(
        self, event: GovernanceEvent, after: Sequence[Future[Verdict]], *, gate: bool = True, last: bool = False
    ) -> Future[Verdict]:
        """Send the event once `after` are done. Someone waits for a `gate`, and `last` marks a run's end."""

    def poll(self, workflow_id: str, run_id: str, activity_id: str) -> Future[ApprovalStatus]:
        """A request that the other side does not know is `Unanswered`."""

    def validate_key(self) -> Future[bool]: ...

    def close(self) -> None: ...

    def after_fork(self) -> None: ...
