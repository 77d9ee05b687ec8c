"""The body of a provider's HTTP response, held back while its text must be judged before anyone reads it.

The client parses the body that comes out, so its stream helpers, `parse` and raw responses all get the judged text.
"""

import contextlib
import functools
import json
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from openbox_core.errors import OpenBoxError

from ...blocking import block_on
from ...run.model_call import ModelCall
from .client_formats import Json, ModelApi

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")
# They describe the bytes that the provider sent, which have been decoded and may have been changed.
_STALE_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class ProviderFailed(OpenBoxError):
    """The provider answered with an error, or with less than a whole reply."""


@dataclass(slots=True)
class _Frame:
    """One server-sent event, or a whole body that is not a stream. `event` is its JSON object, if it has one."""

    raw: bytes
    data: bytes
    event: Json | None = None

    def __post_init__(self) -> None:
        with contextlib.suppress(ValueError):
            self.event = event if isinstance(event := json.loads(self.data), dict) else None

    @property
    def is_done(self) -> bool:
        return self.data.startswith(b"[DONE]")


class GatedReply:
    """Takes a body's bytes, closes the model call at their end, and gives the bytes that the client may read."""

    def __init__(
        self, call: ModelCall, api: ModelApi, on_event: Callable[[Json], None], *, is_stream: bool, hides_usage: bool
    ) -> None:
        self._call, self._api, self._is_stream, self._hides_usage = call, api, is_stream, hides_usage
        self._on_event, self._holds_text = on_event, call.holds_text
        self._buffer = bytearray()
        self._events: list[Json] = []
        self._held: list[_Frame] = []
        self._has_ended = self._is_closed = self.is_done = False

    def feed(self, chunk: bytes) -> bytes:
        """What may be passed on now. The events that end a reply wait for the row to close, as a reader may stop."""
        searched = max(len(self._buffer) - 3, 0)
        self._buffer += chunk
        passed = b""
        while self._is_stream and (blank := _BLANK_LINE.search(self._buffer, searched)):
            passed += self._take(bytes(self._buffer[: blank.end()]))
            del self._buffer[: blank.end()]
            searched = 0
        return passed

    async def finish(self) -> bytes:
        """Close the call, and give the rest of the body."""
        passed = self._take(bytes(self._buffer)) if self._buffer.strip() else b""
        errors = [frame for frame in self._held if frame.event and self._api.is_error(frame.event)]
        has_failed = any(map(self._api.is_error, self._events))
        if has_failed or not self._has_ended:
            failure = ProviderFailed(
                "The provider reported an error in its reply."
                if has_failed
                else "The provider's reply was cut off or is not in its API's format, so it cannot be judged."
            )
            await self.close(failure)
            if not self._holds_text:
                return passed + self._bytes_of(self._held)
            if not errors or self._api.text_in([frame.event for frame in errors if frame.event]):
                raise failure
            return self._bytes_of(errors)
        self._call.reply = reply = replace(self._api.usage_in(self._events), text=self._api.text_in(self._events))
        self._is_closed = True
        await self._call.close()
        if self._call.reply.text != reply.text:
            self._api.put_text(self._events, self._call.reply.text)
            self._held = list(map(self._rewritten, self._held))
        return passed + self._bytes_of(self._held)

    async def close(self, error: BaseException) -> None:
        """End a call whose reply was not read to its end. Its token counts are whole only if the model had finished."""
        if not self._is_closed:
            self._is_closed = True
            if self._has_ended:
                self._call.reply = self._api.usage_in(self._events)
            await self._call.close(error)

    def _take(self, raw: bytes) -> bytes:
        lines = raw.removeprefix(b"\xef\xbb\xbf").splitlines()
        data = b"\n".join(line[5:].lstrip() for line in lines if line.startswith(b"data:"))
        frame = _Frame(raw, data if self._is_stream else raw)
        self.is_done |= frame.is_done
        self._has_ended |= frame.is_done
        if frame.event is not None:
            self._events.append(frame.event)
            self._on_event(frame.event)
            self._has_ended |= not self._is_stream or self._api.is_ending(frame.event)
            if self._hides_usage and self._api.is_only_usage(frame.event):
                return b""
        is_error = frame.event is not None and self._api.is_error(frame.event)
        if not (self._holds_text or self._has_ended or self._held or is_error):
            return raw
        if frame.event is not None or frame.is_done or not self._holds_text:
            self._held.append(frame)
        return b""

    def _rewritten(self, frame: _Frame) -> _Frame:
        if frame.event is not None:
            data = json.dumps(frame.event).encode()
            others = [line for line in frame.raw.splitlines() if line and b"data:" not in line[:8]]
            frame.raw = b"\n".join([*others, b"data: " + data, b"\n"]) if self._is_stream else data
        return frame

    @staticmethod
    def _bytes_of(frames: list[_Frame]) -> bytes:
        return b"".join(frame.raw for frame in frames)


class _Body:
    """An httpx byte stream, sync or async as its source is."""

    def __init__(self, source: Any, reply: GatedReply) -> None:
        self._source, self._reply = source, reply

    @property
    def elapsed(self) -> Any:
        return self._source.elapsed if self._source.is_closed else None

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._source.iter_bytes():
                if passed := self._reply.feed(chunk):
                    yield passed
                if self._reply.is_done:
                    break
            rest = block_on(self._reply.finish())
        except BaseException as error:
            block_on(self._reply.close(error))
            raise
        finally:
            self._source.close()
        yield rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async with contextlib.aclosing(self._source.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if passed := self._reply.feed(chunk):
                        yield passed
                    if self._reply.is_done:
                        break
            rest = await self._reply.finish()
        except BaseException as error:
            await self._reply.close(error)
            raise
        finally:
            await self._source.aclose()
        yield rest

    def close(self) -> None:
        try:
            self._abandon()
        finally:
            self._source.close()

    async def aclose(self) -> None:
        try:
            self._abandon()
        finally:
            await self._source.aclose()

    def _abandon(self) -> None:
        """The kernel waits for nothing after a `GeneratorExit`, so this is safe in an event loop and the collector."""
        block_on(self._reply.close(GeneratorExit("the reply was not read to its end")))

    __del__ = _abandon


@functools.cache
def _body_class(library: str) -> type[_Body]:
    """A client may use httpx or httpx2, and each accepts only streams of its own classes."""
    module = sys.modules[library]
    return type("GatedBody", (_Body, module.SyncByteStream, module.AsyncByteStream), {})


def gated_response(source: Any, reply: GatedReply) -> Any:
    """An unread HTTP response like `source`, whose body goes through `reply`."""
    kind = next(each for each in type(source).__mro__ if each.__module__.startswith("httpx"))
    return kind(
        source.status_code,
        headers=[(name, value) for name, value in source.headers.raw if name.decode().lower() not in _STALE_HEADERS],
        stream=_body_class(kind.__module__.partition(".")[0])(source, reply),
        request=source.request,
        extensions=source.extensions,
        history=source.history,
    )
