"""A model whose calls are governed. It stands behind every `before_model_callback`, so it judges what is sent."""

import contextlib
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from google.adk.models import BaseLlm, FallbackModel
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai.types import Content, GenerateContentConfig, GenerateContentResponseUsageMetadata, Part, Tool

from ...governance import Governance
from .. import kit
from ..kit import GatedStream, ModelCall, Reply
from . import _compat, unsupported
from .invocation import current
from .messages import CHAT, replaced, text_in, value_of, with_text

# The tools through which ADK takes an agent's structured answer. Their arguments are part of the reply.
ANSWER_TOOLS = ("set_model_response", "finish_task")


def governed_model(model: BaseLlm, governance: Governance, user_text: str = "") -> BaseLlm:
    """Each model that a `FallbackModel` tries is judged under its own name."""
    if isinstance(model, FallbackModel):
        models = [governed_model(each, governance, user_text) for each in _compat.delegates_of(model)]
        return model.model_copy(update={"models": models})
    # A user can type the words that mark what ADK relays, and that text is a prompt all the same.
    prompt = user_text if _compat.is_relayed(user_text) else None
    return GovernedModel(model=model.model, wrapped=model, governance=governance, prompt=prompt)


class GovernedModel(BaseLlm):
    wrapped: BaseLlm
    governance: Governance
    prompt: str | None

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        unsupported.check_request(llm_request, self.wrapped)
        async with contextlib.aclosing(_Stream(self, llm_request, stream).events()) as responses:
            async for response in responses:
                yield response


class _Stream(GatedStream[LlmResponse]):
    def __init__(self, model: GovernedModel, request: LlmRequest, is_streamed: bool) -> None:
        self._model, self._request, self._is_streamed = model, request, is_streamed
        # Through `output_key`, a reply whose values were restored can come back in another agent's instruction.
        instruction = request.config.system_instruction if kit.restores(model.governance) else None
        self._system = [Content(role="system", parts=[Part(text=instruction)])] if isinstance(instruction, str) else []
        self._chat = [*self._system, *request.contents]
        name = request.model or model.model
        super().__init__(CHAT.model_call(model.governance, self._chat, model=name, prompt=model.prompt))

    async def begin(self) -> AsyncGenerator[LlmResponse, None]:
        """Some models end with several whole responses, such as the text and then the calls. They become one."""
        if run := current.get():
            run.screens_replies = self.call.holds_text
        whole: list[LlmResponse] = []
        responses = self._model.wrapped.generate_content_async(self._outgoing(self.call), self._is_streamed)
        async with contextlib.aclosing(responses):
            async for response in responses:
                if response.partial:
                    yield response
                else:
                    whole.append(response)
        if whole:
            yield whole[0] if len(whole) == 1 else _merged(whole)

    def is_final(self, event: LlmResponse) -> bool:
        return not event.partial

    def reply_in(self, final: LlmResponse) -> Reply:
        if final.error_code and not _parts(final):
            self.call.failure = RuntimeError(f"{final.error_code}: {final.error_message}")
        usage = final.usage_metadata or GenerateContentResponseUsageMetadata()
        read = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
        # Gemini counts thoughts beside the candidates, and other providers among them. The total suits both.
        counted = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        return Reply(
            "".join(part.text or "" for part in _parts(final) if _is_text(part)),
            [value_of(part) for part in _parts(final) if _is_data(part)],
            final.model_version,
            input_tokens=read or None,
            output_tokens=(max(usage.total_token_count - read, 0) if usage.total_token_count else counted) or None,
            cached_input_tokens=usage.cached_content_token_count,
            call_ids=[part.function_call.id for part in _parts(final) if part.function_call and part.function_call.id],
        )

    def with_reply(self, final: LlmResponse, reply: Reply) -> LlmResponse:
        content = with_text(replaced(final.content or Content(), _is_data, reply.data), _is_text, reply.text)
        # Both spell out the text that was masked.
        return final.model_copy(update={"content": content, "logprobs_result": None, "grounding_metadata": None})

    def replay(self, final: LlmResponse, held: list[LlmResponse]) -> Iterable[LlmResponse]:
        if held and (written := [part for part in _parts(final) if part.text]):
            yield LlmResponse(content=Content(role="model", parts=written), partial=True)
        yield final

    def unfinished(self) -> Exception:
        return RuntimeError(f"The stream of {self._model.model} ended with no whole response, so none was judged.")

    def _outgoing(self, call: ModelCall) -> LlmRequest:
        chat = CHAT.masked(self._chat, call)
        changes: dict[str, Any] = {"tools": _offered(self._model.governance, self._request.config)}
        if self._system:
            changes["system_instruction"] = text_in(chat.pop(0))
        config = self._request.config.model_copy(update=changes)
        return self._request.model_copy(update={"contents": chat, "config": config})


def _offered(governance: Governance, config: GenerateContentConfig) -> list[Any] | None:
    choice = config.tool_config and config.tool_config.function_calling_config
    required = [*ANSWER_TOOLS, *((choice and choice.allowed_function_names) or ())]
    tools: list[Any] = []
    for tool in config.tools or ():
        if isinstance(tool, Tool) and tool.function_declarations:
            kept = kit.offered(governance, tool.function_declarations, lambda each: each.name, required)
            tool = tool.model_copy(update={"function_declarations": kept or None})
        if tool != Tool():
            tools.append(tool)
    return tools or None


def _merged(responses: list[LlmResponse]) -> LlmResponse:
    fields = {name: value for response in responses for name, value in response if value is not None}
    parts = [part for response in responses for part in _parts(response)]
    return responses[-1].model_copy(update=fields | {"content": Content(role="model", parts=parts) if parts else None})


def _parts(response: LlmResponse) -> list[Part]:
    return (response.content and response.content.parts) or []


def _is_text(part: Part) -> bool:
    return bool(part.text and not part.thought)


def _is_data(part: Part) -> bool:
    is_answer = part.function_call is not None and part.function_call.name in ANSWER_TOOLS
    return bool(value_of(part) and (is_answer or (part.thought and part.text)))
