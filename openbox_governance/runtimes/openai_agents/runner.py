"""`agents.Runner`, governed."""

import asyncio
import contextlib
import contextvars
import threading
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from agents import Agent, RunConfig, Runner, RunResult, RunState

from ...governance import Governance
from ...run.pause import PausableScope
from .copies import Copies
from .items import Input, history_of, masked_input, prompt_of
from .model import first_model_name
from .reach import warn_of_server_session
from .saving import rebound, release_decided, resumption, saved
from .streaming import GovernedStream, Start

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
                given = await rebound(given, agent, options.pop("context", None))
            turns = given._original_input if isinstance(given, RunState) else given
            scope = self._governance.run_scope(
                prompt_of(turns),
                model=first_model_name(agent, options["run_config"]),
                agent_name=self._governance.options.agent_name or agent.name,
                history=history_of(turns),
                can_pause=self._governance.options.on_approval == "pause",
            )
            async with scope as run:
                # Masked here too, since sessions and input guardrails get the input before any model does.
                given = given if isinstance(given, RunState) else masked_input(given, run.masks)
                return _noted(await start(agent, given, **options), scope, agent)

    @contextlib.asynccontextmanager
    async def _prepared(self, original: Agent[Any], options: dict[str, Any]) -> AsyncIterator[Agent[Any]]:
        """The governed agent. The `run_config` in `options` becomes a governed one."""
        copies, config = Copies(self._governance), options.get("run_config")
        agent = copies.agent(original)
        self._governance._warn_of_unknown_tools(copies.tool_names)
        warn_of_server_session(options.get("session"))
        owns_provider = config is None or (isinstance(config, dict) and "model_provider" not in config)
        config = options["run_config"] = copies.config(RunConfig(**config) if isinstance(config, dict) else config)
        try:
            yield agent
        finally:
            if owns_provider:
                await config.model_provider.aclose()


def _noted(result: Any, scope: PausableScope, agent: Agent[Any]) -> "GovernedResult":
    # A held call that the runtime has dropped is nothing to wait for.
    result.run_id, result.approval_ids = scope.run.run_id, scope.approval_ids if result.interruptions else ()
    if result.approval_ids:
        scope.pause(saved(result.to_state(), agent))
    noted: GovernedResult = result
    return noted
