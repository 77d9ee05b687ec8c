"""Requests that arrive together share one transaction, which costs far more than the work inside it."""

import asyncio
import bisect
import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Bounds how long other processes wait for the store.
MOST = 64
# Bounds how long a group's scans hold the event loop.
MOST_BYTES = 64 * 1024
# After this long, the next group begins without waiting for the last, whose connection may have hung.
PATIENCE_SECONDS = 0.5


class GroupCommit(Generic[Item, Result]):
    """Answers requests in batches. A batch is whatever arrived during the one before, so none is delayed to fill it.

    `answer_all` returns a result or an exception for each request, in order. If it raises, they all fail.
    """

    def __init__(self, answer_all: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._answer_all = answer_all
        self._waiting: list[tuple[Item, asyncio.Future[Result], int]] = []
        self._workers: set[asyncio.Task[None]] = set()
        self._turn: asyncio.Task[None] | None = None

    def ask(self, asked: Item, size: int = 0) -> Awaitable[Result]:
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((asked, answer, size))
        if self._turn is None or self._turn.done():
            self._start_worker()
        return answer

    def _start_worker(self) -> None:
        self._turn = asyncio.create_task(self._work())
        self._workers.add(self._turn)  # the loop holds a task only weakly
        self._turn.add_done_callback(self._workers.discard)

    async def _work(self) -> None:
        while self._waiting and self._turn is asyncio.current_task():
            totals = list(itertools.accumulate(size for _, _, size in self._waiting[:MOST]))
            taken = max(1, bisect.bisect(totals, MOST_BYTES))
            group, self._waiting = self._waiting[:taken], self._waiting[taken:]
            relief = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._start_worker)
            try:
                results = await self._answer_all([asked for asked, _, _ in group])
            except Exception as fault:
                results = [fault] * len(group)
            finally:
                relief.cancel()
            for (_, answer, _), result in zip(group, results, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
            await asyncio.sleep(0)  # these answers go out before the next group is begun
