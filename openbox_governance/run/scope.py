"""What runs and activities have in common: they open, hold the current frame, and close."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Generic, TypeVar

from ..blocking import block_on
from .context import Binding, bind
from .frames import Frame, current_frame

S = TypeVar("S")
T = TypeVar("T")


class Scope(ABC, Generic[T]):
    """Works under `async with` and `with`.

    An adapter whose start and end fall in different tasks, as a stream's do, calls `open` and `close` itself and
    puts `bound()` around each piece of the work.
    """

    frame: Frame | None = None
    _binding: Binding[Frame | None]

    @abstractmethod
    async def open(self) -> T:
        """Pass the gate. If this raises, the scope is already closed."""

    @abstractmethod
    async def close(self, error: BaseException | None = None) -> None:
        """Record the end. Raises a refusal that must replace the outcome. Safe to call twice."""

    def bound(self) -> Binding[Frame | None]:
        """Puts the code under it inside this scope."""
        frame = self.frame
        return bind(current_frame, frame, (frame.activity or frame.run).observation.span if frame else None)

    def steps(self, begin: Callable[[], AsyncIterable[S]]) -> AsyncGenerator[S, None]:
        """A stream's items. The scope is bound around each step and never across a `yield`."""
        return bound_steps(begin, self.bound)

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


async def bound_steps(
    begin: Callable[[], AsyncIterable[S]], bound: Callable[[], AbstractContextManager[object]]
) -> AsyncGenerator[S, None]:
    """The items of the stream that `begin` gives, with `bound` around each step and never across a `yield`."""
    with bound():
        source = aiter(begin())
    try:
        while True:
            with bound():
                try:
                    item = await anext(source)
                except StopAsyncIteration:
                    return
            yield item
    finally:
        if hasattr(source, "aclose"):
            with bound():
                await source.aclose()
