"""Anthropic reports cached tokens apart from the other input tokens, and Agent-RT drops them."""

import copy
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from agent_rt import AnthropicModelProvider, ModelResponse, ModelUsage


class UsageReader:
    """For one call. Stream from `provider`, which is a copy where the usage has to be read off the wire."""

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
