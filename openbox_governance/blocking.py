"""The one bridge between blocking callers and the async kernel.

The kernel only ever waits for `concurrent.futures.Future` objects. So a blocking caller can drive the same
coroutine on its own thread, with its own context variables and with no event loop.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent import futures
from typing import Any, TypeVar

T = TypeVar("T")


class _Thread(threading.local):
    driving = False


_thread = _Thread()


class Finished(futures.Future[T]):
    """A result that was there from the start. It skips the locks that a real future needs, which are slow."""

    def __init__(self, result: T) -> None:
        self._value = result

    def __repr__(self) -> str:
        return "<Finished>"

    def done(self) -> bool:
        return True

    def result(self, timeout: float | None = None) -> T:
        return self._value

    def exception(self, timeout: float | None = None) -> None:
        return None

    def add_done_callback(self, fn: Callable[[futures.Future[T]], object]) -> None:
        fn(self)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a kernel coroutine to its end on this thread."""
    outer, _thread.driving = _thread.driving, True
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        _thread.driving = outer
    work.close()
    raise RuntimeError("a blocking call reached code that needs an event loop; use `async with` here")


@contextlib.contextmanager
def own_work() -> Iterator[None]:
    """For blocking work of our own that can be reached from inside a tool."""
    outer, _thread.driving = _thread.driving, True
    try:
        yield
    finally:
        _thread.driving = outer


def is_driving() -> bool:
    """Whether this thread is inside the kernel or the embedded engine, whose own work no hook may judge."""
    return _thread.driving


def would_stall_event_loop() -> bool:
    """Whether a wait at this point would freeze other tasks."""
    return _thread.driving and asyncio._get_running_loop() is not None


async def settled(future: futures.Future[Any], timeout: float | None = None) -> bool:
    """Wait for the future, and say whether it is done. A waiter that is cancelled leaves it running."""
    if future.done():
        return True
    if _thread.driving:
        futures.wait([future], timeout)
        return future.done()

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the waiter's loop has closed
            loop.call_soon_threadsafe(woken.set)

    future.add_done_callback(wake)
    timer = None if timeout is None else loop.call_later(timeout, woken.set)
    try:
        await woken.wait()
    finally:
        if timer is not None:
            timer.cancel()
    return future.done()
