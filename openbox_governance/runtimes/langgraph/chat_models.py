"""The gate around each call that a node makes to a chat model."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import ensure_config

from ...governance import Governance
from .. import kit
from ..kit import Patches, Reply, UnsupportedRuntime, block_on
from . import _compat, unsupported
from .graph_run import GraphRun, in_governed_graph
from .messages import NODE_CHAT, with_arguments, with_text
from .model import asking_for_usage, is_sending, model_name, required_tool, sending, usage_in, watched
from .streams import steps


def install(patches: Patches) -> None:
    """`invoke`, `batch` and all that is built on a model end in one of these four."""
    gates: dict[Any, Any] = {"generate": _generate, "agenerate": _agenerate, "stream": _stream, "astream": _astream}
    for name, gate in gates.items():
        patches.wrap(BaseChatModel, name, in_governed_graph(gate, unless=is_sending))


def _generate(
    send: Any, run: GraphRun, model: Any, /, messages: Any, stop: Any = None, callbacks: Any = None, **kwargs: Any
) -> LLMResult:
    results = []
    for chat in messages:
        step = _Step(run.governance, model, chat, kwargs)
        with step.call, step.sending():
            sent = send(step.model(), [step.messages()], stop, watched(callbacks, step.call), **step.settings())
            step.record([each.message for each in sent.generations[0]])
        results.append(step.screened_result(sent))
    return _compat.combined(model, results)


async def _agenerate(
    send: Any, run: GraphRun, model: Any, /, messages: Any, stop: Any = None, callbacks: Any = None, **kwargs: Any
) -> LLMResult:
    results = []
    for chat in messages:
        step = _Step(run.governance, model, chat, kwargs)
        async with step.call:
            with step.sending():
                heard = watched(callbacks, step.call)
                sent = await send(step.model(), [step.messages()], stop, heard, **step.settings())
            step.record([each.message for each in sent.generations[0]])
        results.append(step.screened_result(sent))
    return _compat.combined(model, results)


def _stream(
    send: Any, run: GraphRun, model: Any, /, input: Any, config: Any = None, **kwargs: Any
) -> Iterator[AIMessageChunk]:
    step = _StreamStep(run.governance, model, _compat.messages_of(model, input), kwargs)
    block_on(step.call.open())
    try:
        with contextlib.closing(steps(step.begin(send, config), step.sending)) as chunks:
            yield from filter(step.passes, chunks)
        step.finish()
    except BaseException as error:
        block_on(step.call.close(error))
        raise
    block_on(step.call.close())
    yield from step.released()


async def _astream(
    send: Any, run: GraphRun, model: Any, /, input: Any, config: Any = None, **kwargs: Any
) -> AsyncIterator[AIMessageChunk]:
    step = _StreamStep(run.governance, model, _compat.messages_of(model, input), kwargs)
    await step.call.open()
    async with kit.closing(step.call):
        source = step.begin(send, config)
        async with contextlib.aclosing(kit.bound_steps(lambda: source, step.sending)) as chunks:
            async for chunk in chunks:
                if step.passes(chunk):
                    yield chunk
        step.finish()
    for chunk in step.released():
        yield chunk


class _Step:
    """One request on its way out, and its replies on the way back. There are several if the request asks for them."""

    def __init__(self, governance: Governance, model: Any, chat: Sequence[BaseMessage], kwargs: dict[str, Any]) -> None:
        self._governance, self._model, self._chat, self._kwargs = governance, model, chat, kwargs
        unsupported.check_request(model, kwargs, list(filter(_is_hosted, kwargs.get("tools") or ())))
        # Its tool calls are the answer itself, and never reach a tool's gate.
        self._is_structured = bool(kwargs.keys() & {"ls_structured_output_format", "structured_output_format"})
        # Only the newest results: an agent answers its structured output itself, as the last step of a turn.
        kit.warn_of_ungated(governance, itertools.takewhile(bool, map(NODE_CHAT.call_answered_by, reversed(chat))))
        self.call = NODE_CHAT.model_call(governance, chat, model=model_name(model, kwargs))

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        with self.call.bound(), sending(self._governance, self.call):
            yield

    def model(self) -> Any:
        return asking_for_usage(self._model) if self.call.needs_usage else self._model

    def messages(self) -> list[BaseMessage]:
        return NODE_CHAT.outgoing(self._chat, self.call)

    def settings(self) -> dict[str, Any]:
        kwargs = self._kwargs
        if self._is_structured or not kwargs.get("tools"):
            return kwargs
        if tools := kit.offered(
            self._governance, kwargs["tools"], _name_of, [required_tool(kwargs.get("tool_choice"))]
        ):
            return kwargs | {"tools": tools}
        return {key: kwargs[key] for key in kwargs.keys() - {"tools", "tool_choice", "parallel_tool_calls"}}

    def record(self, replies: Sequence[AIMessage]) -> None:
        self._replies = replies
        calls = [call for reply in replies for call in reply.tool_calls if not self._is_structured]
        kit.note_asked(self._governance, ((call["name"], call["id"]) for call in calls if call["id"]))
        parts = [part for reply in replies for part in self._parts_of(reply)]
        first = replies[0] if replies else None
        self.call.reply = self._reply = replace(usage_in(first), text=parts[0] if parts else "", data=parts[1:])

    def screened(self) -> Sequence[AIMessage]:
        """The replies as the node may have them. Call it once the call has closed."""
        self._save_masked()
        reply: Reply = self.call.reply
        if reply is self._reply:
            return self._replies
        parts = iter([reply.text, *reply.data])
        return [self._with_parts(each, parts) for each in self._replies]

    def screened_result(self, result: LLMResult) -> LLMResult:
        if (replies := self.screened()) is self._replies:
            return result
        # A generation's other details, such as `logprobs`, can spell out the text that was masked.
        return result.model_copy(update={"generations": [[ChatGeneration(message=each) for each in replies]]})

    def _parts_of(self, reply: AIMessage) -> list[Any]:
        arguments = [call["args"] for call in reply.tool_calls if self._is_structured]
        parsed = reply.additional_kwargs.get("parsed")
        return [str(reply.text), *arguments, *([] if parsed is None else [parsed])]

    def _with_parts(self, reply: AIMessage, parts: Iterator[Any]) -> AIMessage:
        reply = with_text(reply, next(parts))
        if self._is_structured:
            reply = with_arguments(reply, [next(parts) for _ in reply.tool_calls])
        update = {"response_metadata": {k: v for k, v in reply.response_metadata.items() if k != "logprobs"}}
        if reply.additional_kwargs.get("parsed") is not None:
            update["additional_kwargs"] = reply.additional_kwargs | {"parsed": next(parts)}
        return reply.model_copy(update=update)

    def _save_masked(self) -> None:
        """Until now the state has kept a prompt's real text, so that the next turn could judge a refused one again."""
        masked = NODE_CHAT.masked(self._chat, self.call, withholding=False)
        changed = [(real, new) for real, new in zip(self._chat, masked, strict=True) if new is not real]
        with contextlib.suppress(UnsupportedRuntime):  # a thread that a node has started cannot reach the state
            if changed and (node := _compat.Node()).has_checkpointer:
                node.replace_in_state(changed)


class _StreamStep(_Step):
    def begin(self, send: Any, config: Any) -> Any:
        self._chunks: list[Any] = []
        self._holds_text = self.call.holds_text
        config = ensure_config(config)
        config["callbacks"] = watched(config.get("callbacks"), self.call)
        with self.call.bound():
            return send(self.model(), self.messages(), config, **self.settings())

    def passes(self, chunk: AIMessageChunk) -> bool:
        self.call.is_answering = True
        self._chunks.append(chunk)
        return not self._holds_text

    def finish(self) -> None:
        # A model that cannot stream gives one whole message.
        first, *rest = self._chunks
        whole: Any = message_chunk_to_message(add_ai_message_chunks(first, *rest) if rest else first)
        self.record([whole])

    def released(self) -> list[AIMessageChunk]:
        """A stream that was held back, as one chunk with the text that was judged."""
        (reply,) = self.screened()
        fields = {key: value for key, value in vars(reply).items() if key != "type"}
        return [AIMessageChunk(**fields, chunk_position="last")] if self._holds_text else []


def _is_hosted(tool: Any) -> bool:
    return isinstance(tool, Mapping) and tool.get("type") not in (None, "function", "custom")


def _name_of(tool: Any) -> str | None:
    """The name of one of the application's tools, in the formats that OpenAI and Anthropic take."""
    name = tool.get("function", tool).get("name") if isinstance(tool, Mapping) else getattr(tool, "name", None)
    return name if isinstance(name, str) and not _is_hosted(tool) else None
