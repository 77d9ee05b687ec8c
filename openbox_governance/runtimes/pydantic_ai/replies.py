"""A model's response as the reply that the kernel judges, and back."""

from dataclasses import replace

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models import ModelRequestParameters

from ...run.model_call import ModelCall, Reply
from .messages import value_of, with_value


class Answer:
    """Sets the call's reply. Once the call has closed, `screened` gives what the caller may have."""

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
