"""Cuts a wait for approval short when there is news in this process."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .state import RunState

_sleepers: dict[Future[None], "RunState"] = {}


@contextlib.contextmanager
def alarm(run: "RunState") -> Iterator[Future[None]]:
    """A future that is set when the run is refused, or when one of its approvals is decided."""
    future: Future[None] = Future()
    _sleepers[future] = run
    try:
        yield future
    finally:
        del _sleepers[future]


def wake(run_id: str) -> None:
    for future, run in _sleepers.copy().items():
        if run.run_id == run_id:
            _ring(future)


def wake_refused() -> None:
    for future, run in _sleepers.copy().items():
        if run.standing_refusal() is not None:
            _ring(future)


def all_of(futures: Sequence[Future[Any]]) -> Future[Any] | None:
    """A future that is set when all of these are done."""
    if not futures:
        return None
    joined: Future[None] = Future()

    def count(_: object) -> None:
        if all(future.done() for future in futures):
            _ring(joined)

    for future in futures:
        future.add_done_callback(count)
    return joined


def _ring(future: Future[None]) -> None:
    with contextlib.suppress(InvalidStateError):
        future.set_result(None)
