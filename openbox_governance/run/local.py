"""What the kernel needs of a judge in the agent, for `decide="local"`."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Protocol

from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict


class LocalRun(Protocol):
    """Takes one run's events in the outbox's place, and answers those that need no server."""

    def ask(self, event: GovernanceEvent, after: Iterable[Future[Verdict]]) -> Future[Verdict]: ...

    def tell(self, event: GovernanceEvent, after: Iterable[Future[Verdict]]) -> Future[Verdict]: ...

    @property
    def is_all_local(self) -> bool:
        """Whether it has given verdicts, and the server none, to the run and those that share its facts."""

    @property
    def last_kept(self) -> Iterable[Future[Verdict]]:
        """Once this has been recorded, the server knows of every verdict that it has given to those runs."""

    def leave_to_server(self) -> None:
        """Decide nothing more, for the run or for those that share its facts."""

    def close(self) -> None:
        """The run has ended, or has left this process."""


class Judge(Protocol):
    def open_run(self, run_id: str, parent: LocalRun | None, *, has_parent: bool) -> LocalRun:
        """`parent` is None for a sub-agent too, if the `Governance` of its parent has no judge."""

    def wake(self) -> None:
        """Begin to fetch the policy, since a run is likely to follow."""

    def changed_at(self) -> float:
        """When what it decides by last changed, on the monotonic clock. No verdict from before then is reused."""

    def close(self) -> None: ...

    def after_fork(self) -> None: ...
