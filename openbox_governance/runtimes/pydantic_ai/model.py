"""A model whose calls are governed."""

import contextlib
import copy
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse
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

from ...run.model_call import ModelCall
from ..support import overriding_model
from . import reach
from .messages import history_of, masked_messages, prompt_of
from .replies import Answer
from .run import Run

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
                answer = Answer(call, await self.wrapped.request(*request), model_request_parameters)
        return answer.screened()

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
        try:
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
            answer = Answer(call, stream.get(), model_request_parameters)
        except BaseException as error:
            await call.close(error)
            raise
        await call.close()
        if held:
            parameters = stream.model_request_parameters
            yield CompletedStreamedResponse(answer.screened(), model_request_parameters=parameters, replay_events=True)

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
                masked = replace(request_context, messages=masked_messages(request_context.messages, call.masked))
                response = await self.wrapped.compact_messages(masked, instructions=instructions)
                answer = Answer(call, response, request_context.model_request_parameters)
        return answer.screened()

    def _call_for(self, messages: list[ModelMessage], settings: ModelSettings | None) -> ModelCall:
        model = overriding_model({**(self.settings or {}), **(settings or {})}) or self.model_name
        return self._run.governance.model_call(prompt_of(messages), model=model, history=history_of(messages))

    def _outgoing(
        self,
        call: ModelCall,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> Request:
        reach.check_request({**(self.settings or {}), **(settings or {})}, parameters)
        offered = set(self._run.governance.offered_tools(tool.name for tool in parameters.function_tools))
        # A request may not choose a tool that it does not list.
        choice = (settings or {}).get("tool_choice")
        offered.update(choice if isinstance(choice, list) else getattr(choice, "function_tools", ()))
        tools = [tool for tool in parameters.function_tools if tool.name in offered]
        if len(tools) < len(parameters.function_tools):
            parameters = replace(parameters, function_tools=tools)
        return masked_messages(messages, call.masked) if call.run.masks else messages, settings, parameters
