"""What runs and activities have in common: they open, hold the current place, and close."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from types import TracebackType
from typing import Generic, TypeVar

from ..blocking import block_on
from ..errors import Halted, Refusal
from ..protocol.events import Ending
from .context import Binding, Frame, current_frame
from .watch import Watch

S = TypeVar("S")
T = TypeVar("T")


class Abandoned(asyncio.CancelledError):
    """Why a row was closed for its owner. It is recorded, never raised."""


class Superseded(Abandoned):
    """The row of a request was closed because its call goes on under a new id."""


class Scope(ABC, Generic[T]):
    """Works under `async with` and `with`.

    An adapter whose start and end fall in different tasks, as a stream's do, calls `open` and `close` itself and
    puts `bound()` around each piece of the work.
    """

    frame: Frame | None = None
    watch: Watch
    _binding: Binding[Frame | None]

    @abstractmethod
    async def open(self) -> T:
        """Pass the gate. If this raises, the scope is already closed."""

    @abstractmethod
    async def close(self, error: BaseException | None = None) -> None:
        """Record the end. Raises a refusal that must replace the outcome. Safe to call twice."""

    def bound(self) -> Binding[Frame | None]:
        return self.watch.bind(current_frame, self.frame)

    async def steps(self, begin: Callable[[], AsyncIterable[S]]) -> AsyncGenerator[S, None]:
        """A stream's items. The scope is bound around each step and never across a `yield`."""
        with self.bound():
            source = aiter(begin())
        try:
            while True:
                with self.bound():
                    try:
                        item = await anext(source)
                    except StopAsyncIteration:
                        return
                yield item
        finally:
            if hasattr(source, "aclose"):
                with self.bound():
                    await source.aclose()

    async def __aenter__(self) -> T:
        value = await self.open()
        self._binding = self.bound()
        self._binding.__enter__()
        return value

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._binding.__exit__()
        await self.close(error)

    def __enter__(self) -> T:
        return block_on(self.__aenter__())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        block_on(self.__aexit__(kind, error, traceback))


def ending_for(error: BaseException | None) -> Ending:
    if error is None:
        return Ending("completed")
    name = type(error).__name__
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        return Ending("cancelled", name, str(error) or "cancelled")
    try:
        message = str(error)
    except Exception:  # a broken __str__ must not leave the row open
        message = ""
    stopped = isinstance(error, Halted) or not isinstance(error, Exception)
    return Ending("terminated" if stopped else "failed", name, message)


def overrides(refusal: Refusal | None, error: BaseException | None) -> bool:
    """Whether a refusal that was caught, or wrapped in another error, must be raised in the outcome's place."""
    return refusal is not None and refusal is not error and (error is None or isinstance(error, Exception))
