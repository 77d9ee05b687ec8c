"""A model provider whose calls are governed."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from agent_rt import ModelProvider, ModelRequest, ModelResponse, ModelStreamEvent, ModelUsage

from ...governance import Governance
from ...run.model_call import ModelCall, Reply
from .cancelling import raise_if_cancelled
from .layers import has_inner_layer
from .messages import data_of, history_of, masked_messages, prompt_of, rewritten, text_of
from .usage import UsageReader, whole_usage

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
        return _as_screened(response, reply, call.reply)

    def _call_for(self, request: ModelRequest) -> ModelCall:
        raise_if_cancelled()
        messages = request.messages
        model = model_name(self._provider, request.model)
        return self._governance.model_call(prompt_of(messages), model=model, history=history_of(messages))

    def _outgoing(self, request: ModelRequest, call: ModelCall) -> ModelRequest:
        offered = set(self._governance.offered_tools(tool.name for tool in request.tools))
        # A provider rejects a request that requires a tool which it does not list.
        offered.update(request.tool_selection.required if request.tool_selection else ())
        tools = tuple(tool for tool in request.tools if tool.name in offered)
        return _masked(request if len(tools) == len(request.tools) else replace(request, tools=tools), call)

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
        )


class GovernedStreamingModelProvider(GovernedModelProvider):
    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelStreamEvent]:
        call = await self._call_for(request).open()
        screened = call.holds_text
        # The last event always waits for the row to close, since a reader may stop at it.
        held: list[ModelStreamEvent] = []
        try:
            reader = UsageReader(self._provider)
            stream = call.steps(lambda: reader.provider.stream(self._outgoing(request, call)))
            async with contextlib.aclosing(stream) as steps:
                async for event in steps:
                    if screened or held or event.type == "completed":
                        held.append(event)
                    else:
                        yield event
            response = next((event.response for event in reversed(held) if event.type == "completed"), None)
            if response is None:
                raise RuntimeError("model stream ended without a completed response")
            call.reply = reply = self._reply_in(response, reader.usage(response))
        except BaseException as error:
            await call.close(error)
            raise
        await call.close()
        for event in _judged_events(held, _as_screened(response, reply, call.reply)) if screened else held:
            yield event


def governed_provider(
    provider: ModelProvider, governance: Governance, cost: CostEstimator | None = None
) -> GovernedModelProvider:
    streams = callable(getattr(provider, "stream", None))
    return (GovernedStreamingModelProvider if streams else GovernedModelProvider)(provider, governance, cost)


def model_name(provider: object, requested: str | None) -> str | None:
    """As Agent-RT's providers resolve it: they trim a name, and have a default for a request with none."""
    name = getattr(getattr(provider, "settings", None), "default_model", None) if requested is None else requested
    return name.strip() if isinstance(name, str) else None


def _masked(request: ModelRequest, call: ModelCall) -> ModelRequest:
    return replace(request, messages=masked_messages(request.messages, call.run.masks)) if call.run.masks else request


def _as_screened(response: ModelResponse, reply: Reply, screened: Reply) -> ModelResponse:
    if screened is reply:
        return response
    return replace(response, message=rewritten(response.message, screened.text, screened.data), raw=None)


def _judged_events(held: list[ModelStreamEvent], response: ModelResponse) -> Iterator[ModelStreamEvent]:
    """The stream again, with only the text that was judged. Reasoning and raw chunks were not."""
    if text := text_of(response.message):
        yield ModelStreamEvent(type="text_delta", text=text)
    yield from (replace(event, raw=None) for event in held if event.type in ("tool_call_delta", "status"))
    yield ModelStreamEvent(type="completed", response=response)
