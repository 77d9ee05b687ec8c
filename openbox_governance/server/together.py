"""Requests that arrive together share one transaction, which costs far more than the work inside it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")

# Bounds how long other processes wait for the store.
MOST = 64


class Together(Generic[Asked, Answer]):
    """Nothing waits for company: a group is whatever has come in by the time that its turn comes.

    `answer_all` gives each its answer or its own fault, in order. If it raises, they all fail.
    """

    def __init__(self, answer_all: Callable[[list[Asked]], Awaitable[Sequence[Answer | Exception]]]) -> None:
        self._answer_all = answer_all
        self._waiting: list[tuple[Asked, asyncio.Future[Answer]]] = []
        self._worker: asyncio.Task[None] | None = None

    def ask(self, asked: Asked) -> Awaitable[Answer]:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((asked, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return answer

    async def _work(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:MOST], self._waiting[MOST:]
            try:
                results = await self._answer_all([asked for asked, _ in group])
            except Exception as fault:
                results = [fault] * len(group)
            for (_, answer), result in zip(group, results, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
            await asyncio.sleep(0)  # these answers go out before the next group is begun
