"""A model's stream, held back while its text must be judged before anyone reads it."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from typing import Generic, TypeVar

from ...run.model_call import ModelCall
from ...run.reply import Reply
from .scopes import closing

E = TypeVar("E")


class GatedStream(ABC, Generic[E]):
    """One model call whose reply is a stream of events, with a final event that holds the whole reply."""

    # Set it if the runtime's streams need not end after their final event.
    stops_at_final = False

    def __init__(self, call: ModelCall) -> None:
        self.call = call

    @abstractmethod
    def begin(self) -> AsyncIterable[E]:
        """Send the request. The call has passed its gate."""

    @abstractmethod
    def is_final(self, event: E) -> bool: ...

    @abstractmethod
    def reply_in(self, final: E) -> Reply: ...

    @abstractmethod
    def with_reply(self, final: E, reply: Reply) -> E:
        """A copy of the final event that holds this masked reply, and nothing of the original."""

    @abstractmethod
    def replay(self, final: E, held: list[E]) -> Iterable[E]:
        """The events that a reader gets in the place of `held` and `final`, with only the text that was judged."""

    @abstractmethod
    def unfinished(self) -> Exception:
        """The error for a stream that ended with no final event."""

    async def events(self) -> AsyncGenerator[E, None]:
        """The stream that the runtime reads. The final event waits for the row to close, as a reader may stop at it."""
        call = await self.call.open()
        holds_text = call.holds_text
        held: list[E] = []
        final: E | None = None
        async with closing(call):
            async with contextlib.aclosing(call.steps(self.begin)) as steps:
                async for event in steps:
                    if self.is_final(event):
                        final = event
                        if self.stops_at_final:
                            break
                    elif holds_text or final is not None:
                        held.append(event)
                    else:
                        yield event
            if final is None:
                raise self.unfinished()
            call.reply = reply = self.reply_in(final)
        if call.reply is not reply:
            final = self.with_reply(final, call.reply)
        for event in self.replay(final, held) if holds_text else [*held, final]:
            yield event


class GatedText:
    """For a runtime that streams text to a callback. Give it this object in the callback's place."""

    def __init__(self, call: ModelCall, on_text: Callable[[str], None]) -> None:
        self._call, self._on_text = call, on_text
        self._holds_text, self._has_held = call.holds_text, False

    def __call__(self, text: str) -> None:
        self._call.is_answering = True
        if self._holds_text:
            self._has_held = True
        else:
            self._on_text(text)

    def release(self) -> None:
        """Once the call has closed, pass on the judged text of a stream that was held back."""
        if self._has_held:
            self._on_text(self._call.reply.text)
