"""A model whose calls are governed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from openai4s.agent import ModelReply
from openai4s.agent.actions import FINALIZE_RESPONSE_NAME
from openai4s.agent.runtime import ChatModel
from openai4s.llm import provider_specs

from .. import kit
from ..kit import GatedText
from .messages import CHAT, Message, as_screened, reply_in
from .run import Run


def model_name(model: Any) -> str | None:
    cfg = getattr(model, "cfg", None)
    default = provider_specs().get(getattr(cfg, "provider", ""), {}).get("model")
    return getattr(cfg, "model", None) or default or None


class GatedModel:
    def __init__(self, model: Any, run: Run) -> None:
        self._model, self._run = model, run

    def complete(self, messages: Sequence[Message], on_delta: Callable[[str], None]) -> Any:
        run = self._run
        # A cell's output comes back as a user message, so the latest one need not be the prompt.
        with CHAT.model_call(run.governance, messages, model=model_name(self._model), prompt=run.prompt) as call:
            outgoing, text = CHAT.outgoing(messages, call), GatedText(call, on_delta)
            answer = self._offering(outgoing).complete(outgoing, text)
            reply = answer if isinstance(answer, ModelReply) else ModelReply.from_mapping(answer)
            call.reply = original = reply_in(reply)
        text.release()
        return reply if call.reply is original else as_screened(reply, call.reply)

    def _offering(self, messages: Sequence[Message]) -> Any:
        model, governance = self._model, self._run.governance
        if not governance.options.hide_refused_tools or not isinstance(model, ChatModel):
            return model
        specs = model.tools(messages) if callable(model.tools) else model.tools
        return replace(model, tools=kit.offered(governance, specs, lambda spec: spec.name, [FINALIZE_RESPONSE_NAME]))
