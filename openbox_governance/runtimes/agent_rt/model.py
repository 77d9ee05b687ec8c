"""A model provider whose calls are governed."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from agent_rt import ModelProvider, ModelRequest, ModelResponse, ModelStreamEvent, ModelUsage

from ...governance import Governance
from .. import kit
from ..kit import GatedStream, ModelCall, Reply
from ._compat import UsageReader, raise_if_cancelled, whole_usage
from .layers import has_inner_layer
from .messages import CHAT, data_of, rewritten, text_of

CostEstimator = Callable[[ModelResponse], float]


class GovernedModelProvider:
    def __init__(self, provider: ModelProvider, governance: Governance, cost: CostEstimator | None = None) -> None:
        if isinstance(provider, GovernedModelProvider) and provider._governance is governance:
            provider = provider._provider
        elif has_inner_layer(provider, GovernedModelProvider, "_provider", governance):
            outer: Any = provider
            provider = governed_provider(outer._provider, governance, cost)
            governance, cost = outer._governance, cost or outer._cost
        self._provider: Any = provider
        self._governance: Governance = governance
        self._cost = cost

    @property
    def name(self) -> str:
        return str(self._provider.name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._provider, name)
        if callable(value) and name not in ("close", "aclose"):
            raise AttributeError(f"{name}() could reach the model ungoverned; call it on your own provider")
        return value

    async def complete(self, request: ModelRequest) -> ModelResponse:
        async with self._call_for(request) as call:
            response = await self._provider.complete(self._outgoing(request, call))
            call.reply = reply = self._reply_in(response, whole_usage(response))
        return response if call.reply is reply else _with_reply(response, call.reply)

    def _call_for(self, request: ModelRequest) -> ModelCall:
        raise_if_cancelled()
        return CHAT.model_call(self._governance, request.messages, model=model_name(self._provider, request.model))

    def _outgoing(self, request: ModelRequest, call: ModelCall) -> ModelRequest:
        required = request.tool_selection.required if request.tool_selection else ()
        tools = kit.offered(self._governance, request.tools, lambda tool: tool.name, required)
        return replace(request, messages=tuple(CHAT.outgoing(request.messages, call)), tools=tuple(tools))

    def _reply_in(self, response: ModelResponse, usage: ModelUsage) -> Reply:
        return Reply(
            text_of(response.message),
            data_of(response.message),
            response.model,
            usage.input_tokens,
            usage.output_tokens,
            usage.total_tokens,
            float(self._cost(response)) if self._cost else None,
            usage.cached_tokens,
            CHAT.calls_in(response.message),
        )


class GovernedStreamingModelProvider(GovernedModelProvider):
    def stream(self, request: ModelRequest) -> AsyncIterator[ModelStreamEvent]:
        return _Stream(self, request).events()


class _Stream(GatedStream[ModelStreamEvent]):
    def __init__(self, provider: GovernedModelProvider, request: ModelRequest) -> None:
        super().__init__(provider._call_for(request))
        self._provider, self._request, self._reader = provider, request, UsageReader(provider._provider)

    def begin(self) -> Any:
        return self._reader.provider.stream(self._provider._outgoing(self._request, self.call))

    def is_final(self, event: ModelStreamEvent) -> bool:
        return event.type == "completed" and event.response is not None

    def reply_in(self, final: Any) -> Reply:
        return self._provider._reply_in(final.response, self._reader.usage(final.response))

    def with_reply(self, final: Any, reply: Reply) -> ModelStreamEvent:
        return ModelStreamEvent(type="completed", response=_with_reply(final.response, reply))

    def replay(self, final: Any, held: list[ModelStreamEvent]) -> Iterator[ModelStreamEvent]:
        if text := text_of(final.response.message):
            yield ModelStreamEvent(type="text_delta", text=text)
        # Reasoning and raw chunks were not judged.
        yield from (replace(event, raw=None) for event in held if event.type in ("tool_call_delta", "status"))
        yield replace(final, raw=None)

    def unfinished(self) -> Exception:
        return RuntimeError("model stream ended without a completed response")


def governed_provider(
    provider: ModelProvider, governance: Governance, cost: CostEstimator | None = None
) -> GovernedModelProvider:
    streams = callable(getattr(provider, "stream", None))
    return (GovernedStreamingModelProvider if streams else GovernedModelProvider)(provider, governance, cost)


def model_name(provider: object, requested: str | None) -> str | None:
    """As Agent-RT's providers resolve it: they trim a name, and have a default for a request with none."""
    name = getattr(getattr(provider, "settings", None), "default_model", None) if requested is None else requested
    return name.strip() if isinstance(name, str) else None


def _with_reply(response: ModelResponse, reply: Reply) -> ModelResponse:
    return replace(response, message=rewritten(response.message, reply.text, reply.data), raw=None)
