"""Calling one listener, on a thread of its own and outside any run's context."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent import futures
from typing import Any

from ..blocking import private_event_loop
from ..deadlines import yielding_lock
from .events import Event, Lagged
from .guard import contained
from .inbox import Inbox

Listener = Callable[[Any], object]

# How often a wait for the listener's loop checks that the loop still lives.
_PULSE_SECONDS = 0.05


class ListenerWorker:
    def __init__(self, listener: Listener, inbox: Inbox) -> None:
        self.inbox = inbox
        self.name = f"The listener {getattr(listener, '__qualname__', type(listener).__name__)}"
        self._listener = listener
        self._loop = asyncio._get_running_loop()
        self._is_async = inspect.iscoroutinefunction(listener)
        self._starting = yielding_lock()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            contextvars.Context().run(self._start)

    def after_fork(self) -> None:
        self._starting = yielding_lock()
        self._thread = self._loop = None

    @property
    def finished(self) -> bool:
        return self._thread is None or not self._thread.is_alive()

    def needs_this_thread(self) -> bool:
        """Whether waiting here would keep the listener from running."""
        on_its_loop = self._is_async and self._loop is not None and self._loop is asyncio._get_running_loop()
        return on_its_loop or self._thread is threading.current_thread()

    def wait(self, seconds: float) -> None:
        if self._thread is not None:
            self._thread.join(max(seconds, 0))

    def _start(self) -> None:
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="openbox-listener", daemon=True)
                thread.start()
                self._thread = thread

    def _work(self) -> None:
        with contained(self.name, BaseException), private_event_loop():
            # A loop of this thread's own, opened only if the listener is async and has no other.
            runner = asyncio.Runner()
            try:
                while (taken := self.inbox.take()) is not None:
                    if isinstance(taken, futures.Future):
                        taken.result()
                    elif not isinstance(taken, Lagged) or isinstance(taken, self.inbox.types):
                        self._call(taken, runner)
            finally:
                runner.close()

    def _call(self, event: Event, runner: asyncio.Runner) -> None:
        with contained(self.name, BaseException):
            result = self._listener(event)
            if inspect.isawaitable(result):
                self._is_async = True
                if self._loop is None or not self._ran_on(self._loop, result):
                    runner.run(self._finish(result))

    async def _finish(self, result: Awaitable[object]) -> None:
        with contained(self.name, BaseException):  # SystemExit in a task would stop the application's loop
            await result

    def _ran_on(self, loop: asyncio.AbstractEventLoop, result: Awaitable[object]) -> bool:
        """Await the result on the subscriber's loop. False if that loop ended before it began."""
        claim, done = threading.Lock(), threading.Event()
        tasks: list[asyncio.Task[None]] = []

        async def attempt() -> None:
            if claim.acquire(blocking=False):
                await self._finish(result)

        def begin() -> None:
            tasks.append(loop.create_task(attempt()))
            tasks[0].add_done_callback(lambda _: done.set())

        try:
            loop.call_soon_threadsafe(begin, context=contextvars.Context())
        except RuntimeError:  # it is closed
            return False
        while not done.wait(_PULSE_SECONDS):
            if loop.is_closed() or (self.inbox.closed and not loop.is_running()):
                self._loop = None
                break
        return not claim.acquire(blocking=False)
