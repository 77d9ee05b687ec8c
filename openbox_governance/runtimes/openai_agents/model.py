"""Models whose calls are governed."""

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
from .. import kit
from ..kit import GatedStream, ModelCall, Reply, overriding_model
from . import _compat
from .messages import CHAT, items_of, masked_input, reply_text, with_reply_text
from .unsupported import warn_of_server_history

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

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return _Stream(self, dict(zip(_PARAMETERS, args, strict=False)) | kwargs).events()

    def _call_for(self, request: dict[str, Any]) -> ModelCall:
        warn_of_server_history(request)
        model = _model_name(self, request["model_settings"], has_stored_prompt=request.get("prompt") is not None)
        return CHAT.model_call(self._self_governance, items_of(request["input"]), model=model)

    def _outgoing(self, request: dict[str, Any], call: ModelCall) -> dict[str, Any]:
        governance, choice = self._self_governance, request["model_settings"].tool_choice
        tools = kit.offered(
            governance, request["tools"], lambda t: t.qualified_name if isinstance(t, FunctionTool) else None, [choice]
        )
        handoffs = kit.offered(governance, request["handoffs"], lambda each: each.tool_name, [choice])
        shown = {} if choice == "required" and not tools and not handoffs else {"tools": tools, "handoffs": handoffs}
        return request | shown | {"input": masked_input(request["input"], call)}


class _Stream(GatedStream[Any]):
    def __init__(self, model: GovernedModel, request: dict[str, Any]) -> None:
        super().__init__(model._call_for(request))
        self._model, self._request = model, request

    def begin(self) -> Any:
        request = self._model._outgoing(self._request, self.call)
        # The runtime asks a stream for its usage only at OpenAI's own address.
        if self.call.needs_usage and request["model_settings"].include_usage is None:
            request["model_settings"] = replace(request["model_settings"], include_usage=True)
        return self._model.__wrapped__.stream_response(**request)

    def is_final(self, event: Any) -> bool:
        return bool(event.type == "response.completed")

    def reply_in(self, final: Any) -> Reply:
        return _reply_in(final.response)

    def with_reply(self, final: Any, reply: Reply) -> Any:
        output = with_reply_text(final.response.output, reply.text)
        return final.model_copy(update={"response": final.response.model_copy(update={"output": output})})

    def replay(self, final: Any, held: list[Any]) -> Iterator[Any]:
        for index, item in enumerate(final.response.output):
            position: dict[str, Any] = {"output_index": index, "sequence_number": index}
            if text := reply_text([item]):
                delta: dict[str, Any] = {"delta": text, "item_id": item.id, "content_index": 0, "logprobs": []}
                yield ResponseTextDeltaEvent(type="response.output_text.delta", **delta, **position)
            if item.type != "reasoning":
                yield ResponseOutputItemDoneEvent(type="response.output_item.done", item=item, **position)
        yield final

    def unfinished(self) -> Exception:
        return ModelBehaviorError("The model's stream ended without a completed response.")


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
    if has_stored_prompt and not _compat.is_model_explicit(model):
        return None
    own_name = getattr(model, "model", None)
    return own_name if isinstance(own_name, str) else getattr(model, "_self_name", None)


def _reply_in(response: Any) -> Reply:
    usage, calls = response.usage, [item.call_id for item in response.output if item.type == "function_call"]
    tokens = {name: getattr(usage, name, None) for name in ("input_tokens", "output_tokens", "total_tokens")}
    cached = getattr(getattr(usage, "input_tokens_details", None), "cached_tokens", None)
    counts: dict[str, Any] = tokens | {"cached_input_tokens": cached}
    return Reply(reply_text(response.output), call_ids=calls, **counts)
