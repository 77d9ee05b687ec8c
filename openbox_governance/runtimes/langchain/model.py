"""One model request on its way out, and its response on the way back."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langchain_core.runnables.configurable import DynamicRunnable
from langgraph.config import get_config

from ...governance import Governance
from .. import kit
from ..kit import Binding, ModelCall, Reply, overriding_model
from . import _compat, unsupported
from .messages import CHAT, with_arguments, with_text


class ModelStep:
    def __init__(self, governance: Governance, request: ModelRequest[Any], model: str | None) -> None:
        unsupported.check_request(request)
        self._governance, self._request = governance, request
        self.model = model
        self.call = CHAT.model_call(governance, request.messages, model=model)

    @contextlib.contextmanager
    def outgoing(self) -> Iterator[ModelRequest[Any]]:
        request = self._request
        tools = kit.offered(
            self._governance, request.tools, lambda t: None if isinstance(t, dict) else t.name, [_required(request)]
        )
        model = _asking_for_usage(request.model) if self.call.needs_usage else request.model
        messages = CHAT.outgoing(request.messages, self.call)
        is_watched = self.call.holds_text or self.call.needs_usage
        try:
            with _callbacks_for(self.call) if is_watched else contextlib.nullcontext():
                yield request.override(model=model, messages=messages, tools=tools)
        except StructuredOutputError as error:
            # The model answered and was paid, though LangChain refuses the answer.
            self.call.is_answering, self.call.reply = True, _usage_in(getattr(error, "ai_message", None))
            raise

    def record(self, response: ModelResponse[Any]) -> None:
        self._response = response
        replies = [message for message in response.result if isinstance(message, AIMessage)]
        self.call.reply = self._reply = replace(
            _usage_in(replies[-1] if replies else None),
            text="\n".join(message.text for message in replies),
            data=_structured_parts(response),
            call_ids=[call_id for message in replies for call_id in CHAT.calls_in(message)],
        )

    def screened(self) -> ModelResponse[Any]:
        response, reply = self._response, self.call.reply
        if reply is self._reply:
            return response
        data, texts, answered = iter(reply.data), iter([reply.text]), _answered(response)
        structured = None if response.structured_response is None else next(data)
        result = []
        for message in response.result:
            if isinstance(message, AIMessage):
                arguments = [next(data) if call["id"] in answered else call["args"] for call in message.tool_calls]
                message = with_arguments(with_text(message, next(texts, "")), arguments)
                if "parsed" in message.additional_kwargs:
                    extras = message.additional_kwargs | {"parsed": structured}
                    message = message.model_copy(update={"additional_kwargs": extras})
            else:
                message = with_text(message, next(data))
            result.append(message)
        return replace(response, result=result, structured_response=structured)


def _usage_in(message: AIMessage | None) -> Reply:
    if message is None:
        return Reply()
    usage: Any = message.usage_metadata or {}
    return Reply(
        model=message.response_metadata.get("model_name"),
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        total_tokens=usage.get("total_tokens"),
        cached_input_tokens=(usage.get("input_token_details") or {}).get("cache_read"),
    )


def _answered(response: ModelResponse[Any]) -> set[str]:
    """The calls that carry structured output. They are answered at once, and never reach the tool gate."""
    return {message.tool_call_id for message in response.result if isinstance(message, ToolMessage)}


def _structured_parts(response: ModelResponse[Any]) -> list[Any]:
    parts = [] if response.structured_response is None else [response.structured_response]
    for message in response.result:
        if isinstance(message, AIMessage):
            parts += [call["args"] for call in message.tool_calls if call["id"] in _answered(response)]
        else:
            parts.append(str(message.text))
    return parts


def _required(request: ModelRequest[Any]) -> Any:
    choice = request.tool_choice
    return choice.get("function", choice).get("name") if isinstance(choice, dict) else choice


class _FirstToken(BaseCallbackHandler):
    """Tells a stream that broke off, which is billed, from a request that was turned away."""

    run_inline = True

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    def on_llm_new_token(self, *_: object, **__: object) -> None:
        self._call.is_answering = True


def _callbacks_for(call: ModelCall) -> Binding[Any]:
    """The callbacks that hear the model's tokens during this call."""
    config = get_config()
    callbacks = config.get("callbacks")
    assert isinstance(callbacks, BaseCallbackManager)
    callbacks = callbacks.copy()
    callbacks.add_handler(_FirstToken(call))
    # Without its streaming callbacks, a reader gets the node's screened message whole.
    for handler in [*callbacks.handlers, *callbacks.inheritable_handlers]:
        if call.holds_text and _compat.is_stream_reader(handler):
            callbacks.remove_handler(handler)
    return Binding(var_child_runnable_config, config | {"callbacks": callbacks})


def model_name(model: Any, settings: Mapping[str, Any]) -> str | None:
    """The model that a request will reach. None if it has no name, or if any of several could answer."""
    return _name(model, settings, ensure_config())


def _asking_for_usage(model: Any) -> Any:
    """`ChatOpenAI` leaves `stream_usage` unset for any address but OpenAI's, and its streams then report none."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": _asking_for_usage(model.bound)})
    is_unset = vars(model).get("stream_usage", False) is None
    return model.model_copy(update={"stream_usage": True}) if is_unset else model


def _name(model: Any, settings: Mapping[str, Any], config: Any) -> str | None:
    if isinstance(model, RunnableWithFallbacks):
        names = {_name(each, settings, config) for each in model.runnables}
        return names.pop() if len(names) == 1 else None
    if isinstance(model, RunnableBindingBase):
        return _name(model.bound, {**model.kwargs, **settings}, merge_configs(model.config, config))
    if isinstance(model, DynamicRunnable):
        return _name(model.prepare(config)[0], settings, config)
    own = {"extra_body": getattr(model, "extra_body", None), **(getattr(model, "model_kwargs", None) or {})}
    fields = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    names_given = (overriding_model({**own, **settings}), *fields)
    return next((name for name in names_given if isinstance(name, str)), None)
