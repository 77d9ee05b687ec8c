"""A run around OpenProgram's agent loop.

Sub-agents are built deep inside OpenProgram, with their own tools and model, and the loop is all that they share.
So the loop itself is wrapped, once. Outside a governed agent the wrapper only calls through.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from openprogram.agent.types import AgentEventAgentEnd
from openprogram.providers.utils import failover

from ...governance import Governance
from .. import kit
from ..kit import PausableScope, Refusal, RunState
from . import _compat
from .messages import CHAT, chat_of
from .model import governed_stream, model_name
from .tools import governed_tool


@dataclass(slots=True)
class Launch:
    """What a governed agent and the task of its loop tell each other."""

    governances: tuple[Governance, ...]
    task: asyncio.Task[Any] | None = None
    refusal: Refusal | None = None
    scopes: list[PausableScope] = field(default_factory=list)

    def masked(self, messages: list[Any], *, withholding: bool = True) -> list[Any]:
        for scope in self.scopes:
            messages = CHAT.masked(messages, scope, withholding=withholding)
        return messages


@dataclass(slots=True)
class _Parent:
    """A governed run, and the tasks of the agents that were started inside it."""

    governance: Governance
    sub_agents: set[asyncio.Task[Any]] = field(default_factory=set)


launching: ContextVar[Launch | None] = ContextVar("openbox_openprogram_launch", default=None)
_parents: WeakKeyDictionary[RunState, _Parent] = WeakKeyDictionary()


@functools.cache
def install() -> None:
    _compat.wrap_loop(_governed_loop)


class _Events:
    """Keeps back the loop's last event, because a reader leaves at it and the run must close first."""

    def __init__(self, events: Any) -> None:
        self._events = events

    def push(self, event: Any) -> None:
        if event.type != "agent_end":
            self._events.push(event)

    def end(self, _: Any) -> None:
        pass


def _enclosing() -> list[_Parent]:
    """From the outermost run inwards."""
    return [_parents[run] for run in kit.enclosing_runs() if run in _parents]


async def _governed_loop(
    original: Callable[..., Any], context: Any, added: list[Any], config: Any, cancel: Any, events: Any, stream: Any
) -> None:
    parents, launch = _enclosing(), launching.get()
    if launch is None or launch.task is not None:
        # An agent that a listener starts has no run around it, only the launch of the agent that it listens to.
        launch, is_read = Launch(launch.governances if launch else ()), False
    else:
        is_read = True
    governances = list(dict.fromkeys([*(parent.governance for parent in parents), *launch.governances]))
    if not governances:
        await original(context, added, config, cancel, events, stream)
        return
    task = launch.task = asyncio.current_task()
    assert task is not None
    for parent in parents:
        parent.sub_agents.add(task)
        task.add_done_callback(parent.sub_agents.discard)
    try:
        async with contextlib.AsyncExitStack() as stack:
            scopes = launch.scopes = [await _open_run(stack, governance, context, config) for governance in governances]
            # Masked from the start, since `transform_context` can hand these to a summariser.
            context.messages = launch.masked(context.messages)
            for governance in reversed(governances):
                context.tools = [governed_tool(tool, governance) for tool in context.tools or ()]
            await original(context, added, config, cancel, _Events(events), _stream(stream, config, governances))
            for scope in scopes:
                _note_ending(scope, added[-1])
    except Refusal as refusal:
        if not is_read:
            raise
        launch.refusal = refusal
    except asyncio.CancelledError:
        events.fail(RuntimeError("The run was cancelled."))  # or its reader would wait for ever
        raise
    events.push(AgentEventAgentEnd(messages=added))
    events.end(added)


async def _open_run(stack: contextlib.AsyncExitStack, governance: Governance, context: Any, config: Any) -> Any:
    model = model_name(config.model, config)
    scope = CHAT.run_scope(governance, chat_of(context), model=model)
    run = await stack.enter_async_context(scope)
    parent = _parents[run] = _Parent(governance)
    stack.push_async_exit(functools.partial(_cancel_sub_agents, parent))
    return scope


async def _cancel_sub_agents(parent: _Parent, _: object, error: BaseException | None, __: object) -> None:
    if error is None or isinstance(error, Exception):
        return
    tasks = parent.sub_agents.copy()
    for task in tasks:
        with contextlib.suppress(RuntimeError):  # its event loop has just closed
            task.get_loop().call_soon_threadsafe(task.cancel)
    if near := [task for task in tasks if task.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(near)


def _stream(given: Any, config: Any, governances: list[Governance]) -> Any:
    stream = given or _compat.default_stream()
    for governance in reversed(governances):
        stream = governed_stream(stream, governance)
    # The loop fails over only when it is given no stream function. Outside the gate, each model tried is judged.
    fallbacks = None if given else failover.resolve_fallback_models(config.model)
    return failover.failover_stream_fn(stream, fallbacks) if fallbacks else stream


def _note_ending(scope: PausableScope, last: Any) -> None:
    if last.role != "assistant":
        scope.stopped("turn_limit")
    elif last.stop_reason == "error":
        scope.stopped("model_error")
    elif last.stop_reason == "aborted":
        scope.stopped("aborted", "cancelled")
