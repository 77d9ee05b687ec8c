"""Workarounds for Agent-RT 0.0.3.

It can swallow a `task.cancel()` in one wait of a run that has a cancellation token. It also drops the cached
tokens that Anthropic reports apart from the other input tokens.
"""

import asyncio
import copy
import functools
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

from agent_rt import AnthropicModelProvider, ModelResponse, ModelUsage, Toolbase

from ..kit import Binding

T = TypeVar("T")

# The task that drives the loop, and how often it had been cancelled before.
_driver: ContextVar[tuple[asyncio.Task[Any], int] | None] = ContextVar("openbox_driver", default=None)


async def keeping_cancellation(work: Awaitable[T], *, has_token: bool) -> T:
    """Await the loop's run, and raise a cancellation that it swallowed."""
    task = asyncio.current_task()
    with Binding(_driver, (task, task.cancelling()) if task and has_token else None):
        result = await work
        raise_if_cancelled()
    return result


def raise_if_cancelled() -> None:
    """Called before each model and tool call, so that nothing starts after the cancellation."""
    if (driver := _driver.get()) is not None and not driver[0].done() and driver[0].cancelling() > driver[1]:
        raise asyncio.CancelledError


class UsageReader:
    """Reads one stream's usage. Stream from `provider`, which for Anthropic is a copy that watches the raw events."""

    def __init__(self, provider: Any) -> None:
        self.provider = provider
        self._streamed: object = None
        if isinstance(provider, AnthropicModelProvider):
            self._client = provider.client
            self.provider = copy.copy(provider)
            self.provider.client = SimpleNamespace(messages=SimpleNamespace(create=self._create))

    def usage(self, response: ModelResponse) -> ModelUsage:
        return whole_usage(response, self._streamed)

    async def _create(self, **params: Any) -> AsyncIterator[Any]:
        return self._watched(await self._client.messages.create(**params))

    async def _watched(self, stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for event in stream:
            if _field(event, "type") == "message_start":
                self._streamed = _field(_field(event, "message"), "usage")
            yield event


def whole_usage(response: ModelResponse, reported: object = None) -> ModelUsage:
    """The response's usage, with the cache's reads and writes among its input tokens."""
    usage, reported = response.usage or ModelUsage(), reported or _field(response.raw, "usage")
    read, written = (_field(reported, f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    # A gateway that speaks OpenAI's format may pass these fields on, and has counted them already.
    if not (read or written) or usage.input_tokens is None or usage.input_tokens != _field(reported, "input_tokens"):
        return usage
    return replace(usage, input_tokens=usage.input_tokens + read + written, total_tokens=None, cached_tokens=read)


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def view_of(registry: Any) -> Any:
    """A registry whose hooks can be replaced. It shares the other attributes, so what `execute` sets is kept."""
    view: Any = object.__new__(_view_type(registry.__class__))
    view.__dict__ = registry.__dict__
    state = object.__getstate__(registry)
    for name, value in (state[1] if isinstance(state, tuple) else {}).items():  # its slots
        setattr(view, name, value)
    return view


@functools.cache
def _view_type(kind: type) -> type:
    # A slot hides the shared attribute of the same name.
    own = ("registry",) if issubclass(kind, Toolbase) else ("hooks", "get")
    return type(kind.__name__, (kind,), {"__slots__": own})
