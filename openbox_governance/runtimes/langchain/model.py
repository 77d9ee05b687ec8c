"""One model request on its way out, and its response on the way back."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.messages import AIMessage, ToolMessage

from ...governance import Governance
from .. import kit
from ..langgraph import unsupported
from ..langgraph.messages import CHAT, with_arguments, with_text
from ..langgraph.model import asking_for_usage, required_tool, sending, usage_in


class ModelStep:
    def __init__(self, governance: Governance, request: ModelRequest[Any], model: str | None) -> None:
        hosted = [tool for tool in request.tools if isinstance(tool, dict)]
        unsupported.check_request(request.model, request.model_settings, hosted)
        self._governance, self._request = governance, request
        self.model = model
        self.call = CHAT.model_call(governance, request.messages, model=model)

    @contextlib.contextmanager
    def outgoing(self) -> Iterator[ModelRequest[Any]]:
        request = self._request
        tools = kit.offered(
            self._governance,
            request.tools,
            lambda t: None if isinstance(t, dict) else t.name,
            [required_tool(request.tool_choice)],
        )
        model = asking_for_usage(request.model) if self.call.needs_usage else request.model
        messages = CHAT.outgoing(request.messages, self.call)
        try:
            with sending(self._governance, self.call):
                yield request.override(model=model, messages=messages, tools=tools)
        except StructuredOutputError as error:
            # The model answered and was paid, though LangChain refuses the answer.
            self.call.is_answering, self.call.reply = True, usage_in(getattr(error, "ai_message", None))
            raise

    def record(self, response: ModelResponse[Any]) -> None:
        self._response = response
        replies = [message for message in response.result if isinstance(message, AIMessage)]
        self.call.reply = self._reply = replace(
            usage_in(replies[-1] if replies else None),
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
