"""`agents.Runner`, governed."""

import asyncio
import contextlib
import contextvars
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Literal

from agents import Agent, RunConfig, Runner, RunResult, RunResultStreaming, RunState, StreamEvent

from ...governance import Governance
from .. import kit
from ..kit import Binding, PausableScope
from . import _compat, filters
from .checkpoints import RUNTIME, rebuilt, release_decided, resumption, saved
from .copies import Copies
from .messages import CHAT, Input, items_of, masked_input
from .model import first_model_name
from .unsupported import warn_of_server_session

Start = Callable[..., Coroutine[Any, Any, Any]]


class GovernedStream:
    """Stands for the runtime's `RunResultStreaming`, which exists only once the prompt has passed its gate.

    The run has a task of its own, so its record closes whether or not anyone reads to the end.
    """

    def __init__(self, govern: Callable[[Start], Coroutine[Any, Any, Any]]) -> None:
        self._result: RunResultStreaming | None = None
        self._events: asyncio.Queue[StreamEvent | None] = asyncio.Queue()
        self._cancelled = False
        self._task = asyncio.get_running_loop().create_task(govern(self._pump))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._result is None:
            raise AttributeError(f"{name} is not known before the run has begun; read stream_events() first")
        return getattr(self._result, name)

    @property
    def is_complete(self) -> bool:
        return self._task.done()

    def cancel(self, mode: Literal["immediate", "after_turn"] = "immediate") -> None:
        if mode == "after_turn" and self._result is not None:
            self._result.cancel(mode)
        elif not self._cancelled:
            self._cancelled = True
            self._task.cancel()

    async def stream_events(self) -> AsyncIterator[StreamEvent]:
        try:
            while (event := await self._events.get()) is not None:
                if not self._cancelled:
                    yield event
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.wait([self._task])
            raise
        self._events.put_nowait(None)  # for the next reader
        if not (self._cancelled and self._task.cancelled()):
            self._task.result()

    async def _pump(self, *args: Any, **options: Any) -> RunResultStreaming:
        result = self._result = Runner.run_streamed(*args, **options)
        async for event in result.stream_events():
            self._events.put_nowait(event)
        return result


if TYPE_CHECKING:

    class GovernedResult(RunResult):
        run_id: str
        approval_ids: tuple[str, ...]


_thread = threading.local()


class GovernedRunner:
    """Takes the arguments of `agents.Runner`. A result also has `run_id`, and `approval_ids` if the run paused."""

    def __init__(self, governance: Governance) -> None:
        self._governance = governance

    async def run(self, starting_agent: Agent[Any], input: Input | RunState[Any], **options: Any) -> "GovernedResult":
        return await self._begin(Runner.run, starting_agent, input, options)

    def run_sync(self, starting_agent: Agent[Any], input: Input | RunState[Any], **options: Any) -> "GovernedResult":
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("run_sync() cannot be called inside an event loop. Use `await run()` here.")
        # One loop for each thread, as in the runtime: its clients and sessions stay tied to their first.
        if not hasattr(_thread, "runner"):
            _thread.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
            weakref.finalize(_thread.runner, _thread.runner.get_loop().close)
        runner: asyncio.Runner = _thread.runner
        return runner.run(self.run(starting_agent, input, **options), context=contextvars.copy_context())

    def run_streamed(self, starting_agent: Agent[Any], input: Input | RunState[Any], **options: Any) -> GovernedStream:
        return GovernedStream(lambda start: self._begin(start, starting_agent, input, options))

    async def resume(self, starting_agent: Agent[Any], run_id: str, **options: Any) -> "GovernedResult":
        """Go on with a paused run, in any process. Pass its `context`, `session` and `run_config` again."""
        async with self._prepared(starting_agent, options) as agent:
            scope, state = await resumption(self._governance, run_id, agent, options.pop("context", None))
            async with scope:
                await release_decided(state, scope)
                return _noted(await Runner.run(agent, state, **options), scope, agent)

    async def _begin(
        self, start: Start, original: Agent[Any], given: Input | RunState[Any], options: dict[str, Any]
    ) -> "GovernedResult":
        async with self._prepared(original, options) as agent:
            if isinstance(given, RunState):
                given = await rebuilt(given, agent, options.pop("context", None))
            turns = _compat.original_input(given) if isinstance(given, RunState) else given
            earlier = [] if isinstance(given, RunState) else await filters.filtered_session_items(options)
            scope = CHAT.run_scope(
                self._governance,
                [*earlier, *items_of(turns)],
                model=first_model_name(agent, options["run_config"]),
                agent_name=self._governance.options.agent_name or agent.name,
                can_pause=self._governance.options.on_approval == "pause",
            )
            async with scope:
                # Masked here too, since sessions and input guardrails get the input before any model does.
                given = given if isinstance(given, RunState) else masked_input(given, scope)
                withheld = CHAT.withheld(items_of(turns), scope)
                result = await start(agent, given, **options)
                if isinstance(result.input, list):
                    result.input = withheld.put_back(result.input)
                return _noted(result, scope, agent)

    @contextlib.asynccontextmanager
    async def _prepared(self, original: Agent[Any], options: dict[str, Any]) -> AsyncIterator[Agent[Any]]:
        """The governed agent. The `run_config` in `options` becomes a governed one."""
        copies, config = Copies(self._governance), options.get("run_config")
        agent = copies.agent(original)
        kit.warn_of_unknown_tools(self._governance, copies.tool_names)
        warn_of_server_session(options.get("session"))
        owns_provider = config is None or (isinstance(config, dict) and "model_provider" not in config)
        config = options["run_config"] = copies.config(RunConfig(**config) if isinstance(config, dict) else config)
        try:
            with Binding(filters.run_config, config):
                yield agent
        finally:
            if owns_provider:
                await config.model_provider.aclose()


def _noted(result: Any, scope: PausableScope, agent: Agent[Any]) -> "GovernedResult":
    # A held call that the runtime has dropped is nothing to wait for.
    result.run_id, result.approval_ids = kit.run_id_of(scope), scope.approval_ids if result.interruptions else ()
    if result.approval_ids:
        kit.pause(scope, RUNTIME, agent.name, saved(result.to_state()))
    noted: GovernedResult = result
    return noted
