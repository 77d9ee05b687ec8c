"""Models whose calls are governed."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

import wrapt
from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelBehaviorError,
    ModelProvider,
    ModelResponse,
    ModelSettings,
    RunConfig,
)
from openai.types.responses import ResponseOutputItemDoneEvent, ResponseTextDeltaEvent

from ...governance import Governance
from ...run.model_call import ModelCall, Reply
from ..support import overriding_model
from .items import history_of, masked_input, prompt_of, reply_text, with_reply_text
from .reach import warn_of_server_history

_PARAMETERS = list(inspect.signature(Model.get_response).parameters)[1:]


class GovernedModel(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy, because the runtime asks a model for its class, its defaults and its advice on retries."""

    def __init__(self, model: Model, governance: Governance, name: str | None = None) -> None:
        super().__init__(model)
        self._self_governance = governance
        self._self_name = name

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        request = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        async with self._call_for(request) as call:
            try:
                response: ModelResponse = await self.__wrapped__.get_response(**self._outgoing(request, call))
            except ModelBehaviorError:
                call.is_answering = True  # the runtime refused a reply, such as one that was cut off
                raise
            call.reply = reply = _reply_in(response)
        if call.reply is reply:
            return response
        return replace(response, output=with_reply_text(response.output, call.reply.text))

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        request = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        call = await self._call_for(request).open()
        screened, completed = call.holds_text, None
        # The runtime asks a stream for its usage only at OpenAI's own address.
        if call.needs_usage and request["model_settings"].include_usage is None:
            request["model_settings"] = replace(request["model_settings"], include_usage=True)
        try:
            stream = call.steps(lambda: self.__wrapped__.stream_response(**self._outgoing(request, call)))
            async with contextlib.aclosing(stream) as steps:
                async for event in steps:
                    # The runtime acts on the last event, so that one always waits for the row to close.
                    if event.type == "response.completed":
                        completed = event
                    elif not screened:
                        yield event
            if completed is None:
                raise ModelBehaviorError("The model's stream ended without a completed response.")
            call.reply = reply = _reply_in(completed.response)
        except BaseException as error:
            await call.close(error)
            raise
        await call.close()
        if call.reply is not reply:
            output = with_reply_text(completed.response.output, call.reply.text)
            completed = completed.model_copy(
                update={"response": completed.response.model_copy(update={"output": output})}
            )
        for event in _judged_events(completed.response.output) if screened else ():
            yield event
        yield completed

    def _call_for(self, request: dict[str, Any]) -> ModelCall:
        warn_of_server_history(request)
        given = request["input"]
        model = _model_name(self, request["model_settings"], has_stored_prompt=request.get("prompt") is not None)
        return self._self_governance.model_call(prompt_of(given), model=model, history=history_of(given))

    def _outgoing(self, request: dict[str, Any], call: ModelCall) -> dict[str, Any]:
        tools, handoffs = request["tools"], request["handoffs"]
        names = [tool.qualified_name for tool in tools if isinstance(tool, FunctionTool)]
        offered = self._self_governance.offered_tools([*names, *(each.tool_name for each in handoffs)])
        # A provider rejects a request that requires a tool which it does not list.
        choice = request["model_settings"].tool_choice
        offered.append(choice)
        tools = [tool for tool in tools if not isinstance(tool, FunctionTool) or tool.qualified_name in offered]
        handoffs = [each for each in handoffs if each.tool_name in offered]
        shown = {} if choice == "required" and not tools and not handoffs else {"tools": tools, "handoffs": handoffs}
        return request | shown | {"input": masked_input(request["input"], call.run.masks)}


class GovernedProvider(ModelProvider):
    """Reaches the models that are named by a string, and the default one."""

    def __init__(self, provider: ModelProvider, governance: Governance) -> None:
        self._provider, self._governance = provider, governance

    def get_model(self, model_name: str | None) -> Model:
        model: Model = governed_model(self._provider.get_model(model_name), self._governance, model_name)
        return model

    async def aclose(self) -> None:
        await self._provider.aclose()


def governed_model(model: Any, governance: Governance, name: str | None = None) -> Any:
    """A name is left for the provider."""
    if model is None or isinstance(model, str):
        return model
    layer = model
    while isinstance(layer, GovernedModel):
        if layer._self_governance is governance:
            return model
        layer = layer.__wrapped__
    return GovernedModel(model, governance, name)


def first_model_name(agent: Agent[Any], config: RunConfig) -> str | None:
    settings = agent.model_settings.resolve(config.model_settings)
    return _model_name(config.model or agent.model, settings, has_stored_prompt=agent.prompt is not None)


def _model_name(model: object, settings: ModelSettings, *, has_stored_prompt: bool) -> str | None:
    """The model that a request will name, if that is known."""
    if name := overriding_model({**(settings.extra_args or {}), "extra_body": settings.extra_body}):
        return name
    if isinstance(model, str):
        return None if "/" in model else model  # its provider has yet to take the prefix off, or to keep it
    # A stored prompt chooses its own model, unless the agent names one.
    if has_stored_prompt and not getattr(model, "_model_is_explicit", True):
        return None
    own_name = getattr(model, "model", None)
    return own_name if isinstance(own_name, str) else getattr(model, "_self_name", None)


def _reply_in(response: Any) -> Reply:
    tokens = [getattr(response.usage, f"{kind}_tokens", None) for kind in ("input", "output", "total")]
    cached = getattr(getattr(response.usage, "input_tokens_details", None), "cached_tokens", None)
    return replace(Reply(reply_text(response.output), (), None, *tokens), cached_input_tokens=cached)


def _judged_events(output: list[Any]) -> Iterator[Any]:
    """The stream again, with only the text that was judged."""
    for index, item in enumerate(output):
        place: dict[str, Any] = {"output_index": index, "sequence_number": index}
        if text := reply_text([item]):
            yield ResponseTextDeltaEvent(
                type="response.output_text.delta", delta=text, item_id=item.id, content_index=0, logprobs=[], **place
            )
        if item.type != "reasoning":
            yield ResponseOutputItemDoneEvent(type="response.output_item.done", item=item, **place)
