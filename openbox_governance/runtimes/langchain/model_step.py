"""One model request on its way out, and its response on the way back."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langgraph.config import get_config

from ...governance import Governance
from ...run.context import Binding
from ...run.model_call import ModelCall, Reply
from .messages import history_of, masked_messages, prompt_of, with_arguments, with_text
from .models import asking_for_usage


class ModelStep:
    def __init__(self, governance: Governance, request: ModelRequest[Any], model: str | None) -> None:
        _warn_of_what_is_out_of_reach(request)
        self._governance, self._request = governance, request
        self.model, messages = model, request.messages
        self.call = governance.model_call(prompt_of(messages), model=model, history=history_of(messages))

    @contextlib.contextmanager
    def outgoing(self) -> Iterator[ModelRequest[Any]]:
        request = self._request
        offered = self._governance.offered_tools(tool.name for tool in request.tools if not isinstance(tool, dict))
        # A provider rejects a request that requires a tool which it does not list.
        tools = [t for t in request.tools if isinstance(t, dict) or t.name in (*offered, _required(request))]
        model = asking_for_usage(request.model) if self.call.needs_usage else request.model
        messages = masked_messages(request.messages, self.call.run.masks)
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
        if call.holds_text and isinstance(handler, _StreamingCallbackHandler):
            callbacks.remove_handler(handler)
    return Binding(var_child_runnable_config, config | {"callbacks": callbacks})


def _warn_of_what_is_out_of_reach(request: ModelRequest[Any]) -> None:
    hosted = [str(t.get("name") or t.get("type") or next(iter(t), "")) for t in request.tools if isinstance(t, dict)]
    if hosted:
        warnings.warn(
            f"The provider runs {', '.join(hosted)} itself, so no policy can gate it. "
            "Give the agent a tool of your own in its place.",
            stacklevel=2,
        )
    settings = request.model_settings.keys() | (getattr(request.model, "model_kwargs", None) or {}).keys()
    if getattr(request.model, "use_previous_response_id", False) or settings & {"previous_response_id", "conversation"}:
        warnings.warn(
            "The provider keeps this conversation, so its earlier turns cannot be screened or masked. "
            "Send the history in messages.",
            stacklevel=2,
        )
