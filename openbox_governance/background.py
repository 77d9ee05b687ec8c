"""Threads of our own, where the waiting is done that an application's event loop must not do.

They are daemons and start on first use. The standard thread pool will not do, because it is shut down at exit before
the last events have been delivered.
"""

import asyncio
import contextvars
import queue
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from .blocking import own_work, private_event_loop
from .deadlines import AT_ONCE, by

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, None]]

# A thread with no event loop may wait this long for its turn at a file, which costs less than a hop to a worker.
_BRIEFLY_SECONDS = 0.05


def without_stalling(work: Callable[[], T]) -> T:
    """Do work on a local store here and now. It raises if that would hold up an event loop, or anyone for long."""
    with own_work():
        return by(AT_ONCE if asyncio._get_running_loop() else time.monotonic() + _BRIEFLY_SECONDS, work)


class TooLate(Exception):
    """Work was not begun, because its deadline passed while it waited for a thread."""


class Workers:
    """A pool of threads for work that blocks."""

    def __init__(self, name: str, most: int = 16) -> None:
        self._name, self._most = name, most
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] | None = None
        self._threads = self._unfinished = 0

    def submit(self, work: Callable[[], T], deadline: float | None = None) -> Future[T]:
        """The work's waits end by the deadline. If it has not begun by then, it fails with `TooLate`."""
        future: Future[T] = Future()

        def job() -> None:
            try:
                try:
                    result = _by_deadline(work, deadline)
                finally:
                    with self._lock:
                        self._unfinished -= 1
            except BaseException as fault:
                future.set_exception(fault)
            else:
                future.set_result(result)

        with self._lock:
            # Made late, so that it suits gevent if that has patched by now.
            jobs = self._jobs = self._jobs or queue.SimpleQueue()
            self._unfinished += 1
            needs_thread = self._threads < min(self._unfinished, self._most)
            self._threads += needs_thread
        jobs.put(job)
        if needs_thread and not _start_thread(lambda: _serve(jobs), self._name):
            self._threads -= 1
        return future

    def close(self) -> None:
        """Each thread ends once the work that was submitted is done."""
        with self._lock:
            jobs, threads, self._jobs, self._threads = self._jobs, self._threads, None, 0
        for _ in range(threads):
            assert jobs is not None
            jobs.put(None)


class LoopThread:
    """An event loop for jobs that wait on timers and sockets. `alongside` runs for as long as the loop does."""

    def __init__(self, name: str, alongside: Job) -> None:
        self._name, self._alongside = name, alongside
        self._lock = threading.RLock()
        self._loop: _Loop | None = None
        self._stopped: Future[None] = Future()
        self._is_closed = False
        self.tasks: set[asyncio.Task[None]] = set()

    def start(self, job: Job) -> bool:
        """False if it cannot be run, because this is closed or the interpreter is ending."""
        with self._lock:
            if self._is_closed:
                return False
            is_new = self._loop is None
            loop = self._loop = self._loop or _Loop()
            # An empty context keeps our own work out of the caller's run.
            loop.call_soon_threadsafe(self._begin, job, context=contextvars.Context())
        # Outside the lock, because under gevent starting a thread lets other greenlets run.
        if is_new and not _start_thread(lambda: self._run(loop), self._name):
            self._loop, self._is_closed = None, True
            loop.close()
            return False
        return True

    def close(self, last: Job) -> None:
        """If the loop ever ran, run `last` on it and then stop it."""
        with self._lock:
            loop, self._loop, self._is_closed = self._loop, None, True
        if loop is not None:
            contextvars.Context().run(asyncio.run_coroutine_threadsafe, last(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            self._stopped.result()

    def _begin(self, job: Job) -> None:
        task = asyncio.ensure_future(job())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def _run(self, loop: "_Loop") -> None:
        try:
            with private_event_loop():
                alongside = loop.create_task(self._alongside())
                loop.run_forever()
                alongside.cancel()
                loop.run_until_complete(asyncio.wait([alongside]))
            loop.close()
        finally:
            self._stopped.set_result(None)


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **hints)
        except RuntimeError:  # at exit, thread pools are shut down before the last events are sent
            return socket.getaddrinfo(host, port, **hints)


def _by_deadline(work: Callable[[], T], deadline: float | None) -> T:
    if deadline is not None and time.monotonic() >= deadline:
        raise TooLate
    with own_work():
        return work() if deadline is None else by(deadline, work)


def _serve(jobs: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
    while (job := jobs.get()) is not None:
        job()
        del job  # it holds an event's content


def _start_thread(target: Callable[[], None], name: str) -> bool:
    try:
        contextvars.Context().run(threading.Thread(target=target, name=name, daemon=True).start)
    except RuntimeError:  # some versions of Python start no thread at exit
        return False
    return True
