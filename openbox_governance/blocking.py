"""The one bridge between blocking callers and the async kernel.

The kernel only ever waits for `concurrent.futures.Future` objects. So a blocking caller can drive the same
coroutine on its own thread, with its own context variables and with no event loop.
"""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent import futures
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


# The id of the thread that is inside the kernel, in a list that is emptied when it leaves. A thread-local made before
# gevent patches would be shared by all greenlets. The id and the emptying keep a copied context from inheriting it.
_driver: ContextVar[Sequence[int]] = ContextVar("openbox_driver", default=())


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
    token = _driver.set(driver := [threading.get_ident()])
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        driver.clear()
        _driver.reset(token)
    work.close()
    raise RuntimeError("a blocking call reached code that needs an event loop; use `async with` here")


class own_work:
    """For blocking work of our own that can be reached from inside a tool. A generator would be slower to enter."""

    def __enter__(self) -> None:
        self._thread = [threading.get_ident()]
        self._token = _driver.set(self._thread)

    def __exit__(self, *_: object) -> None:
        self._thread.clear()
        _driver.reset(self._token)


def is_driving() -> bool:
    """Whether this thread is inside the kernel or the embedded engine, whose own work no hook may judge."""
    return threading.get_ident() in _driver.get()


def would_stall_event_loop() -> bool:
    """Whether a wait at this point would freeze other tasks."""
    return is_driving() and asyncio._get_running_loop() is not None


@contextlib.contextmanager
def private_event_loop() -> Iterator[None]:
    """For a thread of ours that runs an event loop.

    gevent makes that thread a greenlet, while asyncio keeps one running loop for all of a real thread's greenlets. So
    ours is put aside whenever another greenlet runs.
    """
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("threading"):
        yield
        return
    greenlet = sys.modules["greenlet"]
    ours = [greenlet.getcurrent()]
    aside: list[asyncio.AbstractEventLoop | None] = [None]

    def swap() -> None:
        aside.append(asyncio._get_running_loop())
        asyncio._set_running_loop(aside.pop(0))

    def on_switch(event: str, origin_and_target: tuple[object, object]) -> None:
        if ours and ours[0] in origin_and_target:
            swap()
        if earlier is not None:
            earlier(event, origin_and_target)

    earlier = greenlet.settrace(on_switch)
    swap()
    try:
        yield
    finally:
        swap()
        ours.clear()
        if greenlet.gettrace() is on_switch:
            greenlet.settrace(earlier)


async def settled(future: futures.Future[Any], timeout: float | None = None) -> bool:
    """Wait for the future, and say whether it is done. A waiter that is cancelled leaves it running."""
    if future.done():
        return True
    if is_driving():
        # Not `futures.wait`: under gevent, its event cannot be waited for from one of gevent's real threads.
        with contextlib.suppress(TimeoutError):
            future.exception(timeout)
        return future.done()

    loop = asyncio.get_running_loop()
    woken: asyncio.Future[None] = loop.create_future()
    future.add_done_callback(_Waker(woken))
    timer = None if timeout is None else loop.call_later(timeout, _wake, woken)
    try:
        await woken
    finally:
        if timer is not None:
            timer.cancel()
    return future.done()


@dataclass(frozen=True, slots=True)
class _Waker:
    """Wakes a waiter from any thread. An outage keeps thousands, and a closure would be five objects to collect."""

    woken: asyncio.Future[None]

    def __call__(self, _: object) -> None:
        with contextlib.suppress(RuntimeError):  # the waiter's loop has closed
            self.woken.get_loop().call_soon_threadsafe(_wake, self.woken)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
