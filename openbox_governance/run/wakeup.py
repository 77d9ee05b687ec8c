"""Cuts a wait for approval short when there is news in this process."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, InvalidStateError

# For each wait, its run's id, its request's id and a way to ask for the refusal that stands over that run.
_sleepers: dict[Future[None], tuple[str, str, Callable[[], object]]] = {}


@contextlib.contextmanager
def alarm(run_id: str, request_id: str, standing_refusal: Callable[[], object]) -> Iterator[Future[None]]:
    """A future that is set when the run is refused or stopped, or when this request is decided."""
    future: Future[None] = Future()
    _sleepers[future] = run_id, request_id, standing_refusal
    try:
        yield future
    finally:
        del _sleepers[future]


def wake_runs(run_ids: Collection[str]) -> None:
    for future, (run_id, _, _) in _sleepers.copy().items():
        if run_id in run_ids:
            ring(future)


def wake_request(request_id: str) -> None:
    """The run's other waits sleep on, since each would poll the store for nothing."""
    for future, (_, awaited, _) in _sleepers.copy().items():
        if awaited == request_id:
            ring(future)


def wake_refused() -> None:
    for future, (_, _, standing_refusal) in _sleepers.copy().items():
        if standing_refusal() is not None:
            ring(future)


def ring(future: Future[None]) -> None:
    """Set the future, unless another thread just has."""
    with contextlib.suppress(InvalidStateError):
        future.set_result(None)
