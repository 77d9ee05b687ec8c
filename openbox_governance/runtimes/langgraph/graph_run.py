"""The run of a governed graph. It opens before the first node, from the graph's input and its saved thread."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from ...governance import Governance
from .. import kit
from ..kit import Refusal
from . import _compat
from .invocation import Invocation, paused_runs
from .messages import NODE_CHAT, unanswered_calls


class GraphRun(Invocation):
    def __init__(self, governance: Governance, graph: Pregel[Any, Any, Any, Any], config: Any, *, is_async: bool):
        super().__init__(governance, "langgraph", None if graph.name == "LangGraph" else graph.name)
        self._graph, self._is_async = graph, is_async
        self._thread = _compat.thread_of(graph, config)
        self._is_resuming = _compat.is_resumed_by_parent(config)

    async def begin(self, given: Any) -> None:
        """Pass the run's gate. If this raises, there is nothing to end."""
        self.require_checkpointer(self._thread is not None, "compile() and a thread_id in the config")
        saved = await self._read(self._thread)
        is_resuming = self._is_resuming or given is None or isinstance(given, Command)
        if is_resuming and (paused := _paused_in(saved)):
            await self.resume(paused[0])
        else:
            await self._start(given.update if isinstance(given, Command) else given, saved)
        kit.attach(self.scope, self)

    async def end(self, error: BaseException | None) -> None:
        run_id, waits, was_interrupted = kit.run_id_of(self.scope), False, False
        try:
            if isinstance(error, GraphInterrupt):
                waits = run_id in paused_runs(each.value for each in error.args[0])
            # The thread can still be resumed after an error elsewhere, or after its reader has left.
            elif self._thread and (error is None or (self.scope.approval_ids and _leaves_thread_whole(error))):
                saved = await self._read(_compat.at_checkpoint(self._thread, None))
                waits, was_interrupted = run_id in _paused_in(saved), bool(saved and saved.next)
        finally:
            await self.close(error, waits=waits, was_interrupted=was_interrupted)

    async def _start(self, given: Any, saved: StateSnapshot | None) -> None:
        new = _messages_in(given)
        chat = [*_messages_in(saved.values if saved else None), *new]
        # Messages that end in a reply are the history beside a new question.
        is_history = bool(new) and NODE_CHAT.is_reply(new[-1])
        asked = "" if is_history else NODE_CHAT.prompt(new)
        prompt = asked or "\n".join(_texts_in(_fields_of(given))) or NODE_CHAT.prompt(chat)
        if prompt:
            about: Any = {"agent_name": self.agent_name, "can_pause": True, "prompt": prompt}
            self.scope = NODE_CHAT.run_scope(self.governance, chat, model=None, **about)
        else:
            self.scope = self.governance.run_scope(agent_name=self.agent_name, can_pause=True)
        await self.scope.open()
        try:
            # Only now, because a prompt that is refused leaves the thread as it was.
            await kit.withdraw_abandoned(self.governance, run_ids=await self._dropped_runs(saved))
        except BaseException as error:
            await self.scope.close(error)
            raise
        NODE_CHAT.note_unanswered(self.scope, unanswered_calls(chat))

    async def _dropped_runs(self, saved: StateSnapshot | None) -> list[str]:
        """New input drops the thread's interrupts. So does `update_state`, which adds a checkpoint behind them."""
        while saved and not _paused_in(saved) and (saved.metadata or {}).get("source") == "update":
            saved = await self._read(saved.parent_config and _compat.at_checkpoint(self._thread, saved.parent_config))
        return _paused_in(saved)

    async def _read(self, config: Any) -> StateSnapshot | None:
        if config is None:
            return None
        return await self._graph.aget_state(config) if self._is_async else self._graph.get_state(config)


def joined_run(governance: Governance) -> GraphRun | None:
    """The run that a graph or an agent is part of, if it is a subgraph of a governed graph and not inside a tool."""
    run = kit.attached(GraphRun)
    is_current = run is not None and kit.current_run(governance) is kit.run_of(run.scope)
    return run if is_current and not kit.is_in_call(governance) else None


def in_governed_graph(
    gate: Callable[..., Any], unless: Callable[[Governance], bool] = lambda _: False
) -> Callable[[Any], Any]:
    """A wrapper for a library's method. In a governed graph it calls `gate(original, run, *arguments)` instead."""

    def wrap(original: Any) -> Any:
        def method(*args: Any, **kwargs: Any) -> Any:
            run = kit.attached(GraphRun)
            if run is None or unless(run.governance):
                return original(*args, **kwargs)
            return gate(original, run, *args, **kwargs)

        # Whether it is governed depends on where it runs, which need not be where it was called.
        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await method(*args, **kwargs)

        return coroutine if inspect.iscoroutinefunction(original) else method

    return wrap


def _leaves_thread_whole(error: BaseException) -> bool:
    return isinstance(error, Exception | GeneratorExit) and not isinstance(error, Refusal)


def _paused_in(saved: StateSnapshot | None) -> list[str]:
    return paused_runs(each.value for each in saved.interrupts) if saved else []


def _fields_of(state: Any) -> Mapping[str, Any]:
    if isinstance(state, Mapping):
        return state
    if isinstance(state, list | BaseMessage):
        return {"": state}
    return {"": state} if isinstance(state, str) else kit.fields_of(state) or {}


def _messages_in(state: Any) -> list[BaseMessage]:
    """The chat in a state or an input, under `messages` or any other key."""
    found: list[BaseMessage] = []
    for key, value in _fields_of(state).items():
        for each in value if isinstance(value, list) else [value]:
            found += _as_message(each, is_chat=key == "messages")
    return found


def _as_message(value: Any, *, is_chat: bool = False) -> list[BaseMessage]:
    """Empty for any other data."""
    is_shaped = is_chat or isinstance(value, BaseMessage | tuple | dict)
    with contextlib.suppress(ValueError, TypeError, NotImplementedError):
        return convert_to_messages([value]) if is_shaped else []
    return []


def _texts_in(value: Any, within: tuple[int, ...] = ()) -> list[str]:
    """The text outside the messages of an input such as `{"question": "…"}`, at any depth."""
    if isinstance(value, str):
        return [value] if value else []
    if id(value) in within or not isinstance(value, Mapping | list | tuple):
        return []
    parts = value.values() if isinstance(value, Mapping) else value
    return [text for each in parts if not _as_message(each) for text in _texts_in(each, (*within, id(value)))]
