"""Cuts a wait for approval short when there is news in this process."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError

# For each wait, its run's id and a way to ask for the refusal that stands over that run.
_sleepers: dict[Future[None], tuple[str, Callable[[], object]]] = {}


@contextlib.contextmanager
def alarm(run_id: str, standing_refusal: Callable[[], object]) -> Iterator[Future[None]]:
    """A future that is set when the run is refused, or when one of its approvals is decided."""
    future: Future[None] = Future()
    _sleepers[future] = run_id, standing_refusal
    try:
        yield future
    finally:
        del _sleepers[future]


def wake(run_id: str) -> None:
    for future, (sleeping, _) in _sleepers.copy().items():
        if sleeping == run_id:
            ring(future)


def wake_refused() -> None:
    for future, (_, standing_refusal) in _sleepers.copy().items():
        if standing_refusal() is not None:
            ring(future)


def ring(future: Future[None]) -> None:
    """Set the future, unless another thread just has."""
    with contextlib.suppress(InvalidStateError):
        future.set_result(None)
