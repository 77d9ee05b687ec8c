"""A model whose calls are governed."""

import contextlib
import copy
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from .. import kit
from ..kit import ModelCall, Reply, overriding_model
from . import unsupported
from .messages import CHAT, value_of, with_value
from .tools import Run

Request = tuple[list[ModelMessage], ModelSettings | None, ModelRequestParameters]


def governed_model(model: Model, run: Run) -> Model:
    """In a `FallbackModel` each model has its own gate, so that each one that is tried is judged and counted."""
    if isinstance(model, FallbackModel):
        chain = copy.copy(model)
        chain.models = [governed_model(each, run) for each in model.models]
        return chain
    if isinstance(model, WrapperModel) and isinstance(_innermost(model), FallbackModel):
        wrapper = copy.copy(model)
        wrapper.wrapped = governed_model(model.wrapped, run)
        return wrapper
    return GovernedModel(model, run)


def first_model_name(model: Model) -> str:
    inner = _innermost(model)
    return first_model_name(inner.models[0]) if isinstance(inner, FallbackModel) else model.model_name


def _innermost(model: Model) -> Model:
    return _innermost(model.wrapped) if isinstance(model, WrapperModel) else model


class GovernedModel(WrapperModel):
    def __init__(self, wrapped: Model, run: Run) -> None:
        super().__init__(wrapped)
        self._run = run

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        with self._run.bound():
            async with self._call_for(messages, model_settings) as call:
                request = self._outgoing(call, messages, model_settings, model_request_parameters)
                received = _Response(call, await self.wrapped.request(*request), model_request_parameters)
        return received.screened()

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        with self._run.bound():
            call = await self._call_for(messages, model_settings).open()
        held = call.holds_text
        async with kit.closing(call):
            async with contextlib.AsyncExitStack() as stack:
                # Never bound across the `yield`, since the stream may be closed by another task.
                with call.bound():
                    request = self._outgoing(call, messages, model_settings, model_request_parameters)
                    stream = await stack.enter_async_context(self.wrapped.request_stream(*request, run_context))
                    call.is_answering = True
                    if held:
                        async for _ in stream:
                            pass
                if not held:
                    yield stream
            received = _Response(call, stream.get(), model_request_parameters)
        if held:
            parameters = stream.model_request_parameters
            yield CompletedStreamedResponse(
                received.screened(), model_request_parameters=parameters, replay_events=True
            )

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        """Counting sends the provider the whole conversation, so it is a model call too."""
        with self._run.bound():
            async with self._call_for(messages, model_settings) as call:
                request = self._outgoing(call, messages, model_settings, model_request_parameters)
                call.billing = "free"
                return await self.wrapped.count_tokens(*request)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        with self._run.bound():
            async with self._call_for(request_context.messages, request_context.model_settings) as call:
                masked = replace(request_context, messages=CHAT.masked(request_context.messages, call))
                response = await self.wrapped.compact_messages(masked, instructions=instructions)
                received = _Response(call, response, request_context.model_request_parameters)
        return received.screened()

    def _call_for(self, messages: list[ModelMessage], settings: ModelSettings | None) -> ModelCall:
        model = overriding_model({**(self.settings or {}), **(settings or {})}) or self.model_name
        return CHAT.model_call(self._run.governance, messages, model=model)

    def _outgoing(
        self,
        call: ModelCall,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> Request:
        unsupported.check_request({**(self.settings or {}), **(settings or {})}, parameters)
        choice = (settings or {}).get("tool_choice")
        required = choice if isinstance(choice, list) else getattr(choice, "function_tools", ())
        tools = kit.offered(self._run.governance, parameters.function_tools, lambda tool: tool.name, required)
        if len(tools) < len(parameters.function_tools):
            parameters = replace(parameters, function_tools=tools)
        return CHAT.masked(messages, call), settings, parameters


class _Response:
    """A model's response as the call's reply. Once the call has closed, `screened` gives what the caller may have."""

    def __init__(self, call: ModelCall, response: ModelResponse, parameters: ModelRequestParameters) -> None:
        self._call, self._response = call, response
        outputs = {tool.name for tool in parameters.output_tools}
        # An output tool's arguments are the reply. Other tools' are judged at their own gates.
        self._data = [
            index
            for index, part in enumerate(response.parts)
            if (isinstance(part, ToolCallPart) and part.tool_name in outputs)
            or (isinstance(part, ThinkingPart) and call.holds_text)
        ]
        self._reply = call.reply = Reply(
            "".join(part.content for part in response.parts if isinstance(part, TextPart)),
            [value_of(response.parts[index]) for index in self._data],
            response.model_name,
            response.usage.input_tokens,
            response.usage.output_tokens,
            cost_usd=_cost(response),
            cached_input_tokens=response.usage.cache_read_tokens,
        )
        if response.state in ("incomplete", "interrupted"):
            call.billing = "partial"

    def screened(self) -> ModelResponse:
        reply, parts = self._call.reply, list(self._response.parts)
        if reply is self._reply:
            return self._response
        for index, value in zip(self._data, reply.data, strict=True):
            parts[index] = with_value(parts[index], value)
        if reply.text != self._reply.text:
            first = next((index for index, part in enumerate(parts) if isinstance(part, TextPart)), 0)
            parts = [part for part in parts if not isinstance(part, TextPart)]
            parts.insert(first, TextPart(reply.text))
        return replace(self._response, parts=parts, provider_details=None)


def _cost(response: ModelResponse) -> float | None:
    if response.usage.cost is not None:
        return float(response.usage.cost)
    try:
        return float(response.cost().total_price)
    except Exception:  # no price is known for this model
        return None
