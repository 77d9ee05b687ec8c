"""An activity as its run sees it. `row.py` implements it, and stands above the run's state."""

from typing import Protocol

from ..errors import Refusal
from ..observe.events import Status
from ..observe.publisher import Observation


class OpenRow(Protocol):
    """What a run needs of an activity."""

    activity_id: str
    started: bool
    observation: Observation

    def report(self, cause: BaseException) -> object: ...

    def cut_off(self) -> None: ...

    def record_repeats(self) -> None: ...

    def refused_inside(self, refusal: Refusal) -> None: ...

    def publish_end(self, status: Status, error_type: str | None) -> None: ...
