"""Events as an async iterator."""

from concurrent.futures import Future
from typing import Self

from ..blocking import settled
from .events import Event
from .inbox import Inbox


class EventStream:
    """Yields each event since it was made, and `Lagged` where some were dropped. It ends with its `Governance`."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while isinstance(taken := self._inbox.take(), Future):
            await settled(taken)
        if taken is None:
            raise StopAsyncIteration
        return taken

    async def aclose(self) -> None:
        self._inbox.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._inbox.close()

    def __del__(self) -> None:
        self._inbox.closed = True  # no lock: the collector may run anywhere
