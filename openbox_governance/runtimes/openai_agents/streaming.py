"""A streamed run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Literal

from agents import Runner, RunResultStreaming, StreamEvent

Start = Callable[..., Coroutine[Any, Any, Any]]


class GovernedStream:
    """Stands for the runtime's `RunResultStreaming`, which exists only once the prompt has passed its gate.

    The run has a task of its own, so its record closes whether or not anyone reads to the end.
    """

    def __init__(self, govern: Callable[[Start], Coroutine[Any, Any, Any]]) -> None:
        self._result: RunResultStreaming | None = None
        self._events: asyncio.Queue[StreamEvent | None] = asyncio.Queue()
        self._cancelled = False
        self._task = asyncio.get_running_loop().create_task(govern(self._pump))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._result is None:
            raise AttributeError(f"{name} is not known before the run has begun; read stream_events() first")
        return getattr(self._result, name)

    @property
    def is_complete(self) -> bool:
        return self._task.done()

    def cancel(self, mode: Literal["immediate", "after_turn"] = "immediate") -> None:
        if mode == "after_turn" and self._result is not None:
            self._result.cancel(mode)
        elif not self._cancelled:
            self._cancelled = True
            self._task.cancel()

    async def stream_events(self) -> AsyncIterator[StreamEvent]:
        try:
            while (event := await self._events.get()) is not None:
                if not self._cancelled:
                    yield event
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.wait([self._task])
            raise
        self._events.put_nowait(None)  # for the next reader
        if not (self._cancelled and self._task.cancelled()):
            self._task.result()

    async def _pump(self, *args: Any, **options: Any) -> RunResultStreaming:
        result = self._result = Runner.run_streamed(*args, **options)
        async for event in result.stream_events():
            self._events.put_nowait(event)
        return result
