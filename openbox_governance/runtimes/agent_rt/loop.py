"""An agent loop whose runs are governed."""

import asyncio
import copy
import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from agent_rt import (
    AgentConfig,
    AgentLoop,
    AgentRunLimits,
    ModelMessage,
    StreamEventHandler,
    TerminationReason,
    run_finalizers,
    tool_execution_limits_from_env,
)

from ...governance import Governance
from .. import kit
from ..kit import PausableScope, TurnEndHook
from .checkpoints import RUNTIME, GovernedRunResult, restored
from .layers import has_inner_layer
from .messages import CHAT, unanswered_calls
from .model import governed_provider, model_name
from .tools import GovernedToolExecutor, GovernedToolRegistry
from .turns import STATUS, Turns


class GovernedAgentLoop:
    """Runs like the `AgentLoop` that it was made from, with the same arguments and results."""

    # Setting an attribute here could not reach the loop, so it is an error.
    __slots__ = ("_finalizers", "_governance", "_hook", "_loop")

    def __init__(
        self, loop: "AgentLoop | GovernedAgentLoop", governance: Governance, hook: TurnEndHook | None = None
    ) -> None:
        if not isinstance(loop, AgentLoop | GovernedAgentLoop):
            raise TypeError(f"govern_loop needs an agent_rt.AgentLoop, not {type(loop).__name__}")
        self._governance: Governance = governance
        self._loop: Any
        self._hook: TurnEndHook | None = hook
        self._finalizers: Sequence[Any] = ()
        if isinstance(loop, GovernedAgentLoop) and loop._governance is governance:
            self._loop, self._finalizers, self._hook = loop._loop, loop._finalizers, hook or loop._hook
            return
        if isinstance(loop, GovernedAgentLoop) and has_inner_layer(loop, GovernedAgentLoop, "_loop", governance):
            self._governance, self._hook = loop._governance, loop._hook
            self._loop = GovernedAgentLoop(loop._loop, governance, hook)
            return
        self._loop = _governed_copy(loop, governance)
        if isinstance(loop, AgentLoop):
            # One governed run can run the loop many times, and they belong at the very end.
            self._finalizers, self._loop.finalizers = loop.finalizers, ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loop, name)

    def tool_names(self) -> list[str] | None:
        """None when there is no registry, since an executor does not say what it can run."""
        registry = self._loop.tool_registry
        if registry is None:
            return None
        deferred = registry.deferred_names() if hasattr(registry, "deferred_names") else ()
        return [*(tool.name for tool in registry.definitions()), *deferred]

    async def run(self, agent: AgentConfig, messages: Sequence[ModelMessage], **settings: Any) -> GovernedRunResult:
        checkpoint = settings.get("resume_checkpoint")
        history = tuple(checkpoint.messages if checkpoint else messages)
        model = model_name(self._loop.provider, agent.model.model)
        scope = CHAT.run_scope(self._governance, history, model=model, agent_name=agent.name, can_pause=True)
        turns = Turns(self._loop, agent, scope, settings, self._hook)
        try:
            if stopped := await self._open(scope, settings):
                run_id = kit.run_id_of(scope) if kit.has_opened(scope) else ""
                return GovernedRunResult(history, None, stopped, 0, 0, 0, run_id=run_id)
            async with kit.closing(scope):
                CHAT.note_unanswered(scope, unanswered_calls(history))
                with scope.bound():
                    return await turns.first(messages)
        finally:
            await run_finalizers(self._finalizers)

    async def resume(self, agent: AgentConfig, run_id: str, **settings: Any) -> GovernedRunResult:
        """Go on with a paused run, in any process. Pass again what cannot be saved, such as `tool_context`."""

        def accept(state: dict[str, Any]) -> None:
            inspect.signature(AgentLoop.run).bind(self._loop, agent, (), **settings)
            restored(state)

        scope = kit.resume_scope(self._governance, run_id, RUNTIME, agent.name, accept)
        await scope.open()
        result, saved_settings = restored(scope.runtime_state)
        turns = Turns(self._loop, agent, scope, saved_settings | settings, self._hook)
        try:
            async with kit.closing(scope):
                with scope.bound():
                    return await turns.resumed(result)
        finally:
            await run_finalizers(self._finalizers)

    async def run_streaming(
        self,
        agent: AgentConfig,
        messages: Sequence[ModelMessage],
        on_event: StreamEventHandler,
        **settings: Any,
    ) -> GovernedRunResult:
        return await self.run(agent, messages, on_stream_event=on_event, **settings)

    async def _open(self, scope: PausableScope, settings: dict[str, Any]) -> TerminationReason | None:
        """Screen the prompt. That can wait for a person, so the run's token and time limit hold here too."""
        token, limits = settings.get("cancellation_token"), settings.get("limits") or AgentRunLimits()
        seconds = [limits.timeout_seconds, self._loop.deadline and self._loop.deadline.remaining_seconds()]
        limit = min((value for value in seconds if value is not None), default=None)
        if token is None and limit is None:
            await scope.open()
            return None
        opening = asyncio.ensure_future(scope.open())
        rivals = [asyncio.ensure_future(token.wait())] if token else []
        try:
            await asyncio.wait([opening, *rivals], timeout=limit, return_when=asyncio.FIRST_COMPLETED)
        except BaseException as error:
            await _abandon(opening, scope, error)
            raise
        finally:
            for rival in rivals:
                rival.cancel()
        if not opening.done():
            reason: TerminationReason = "cancelled" if token and token.is_cancelled else "timeout"
            scope.stopped(reason, STATUS.get(reason, "failed"))
            await _abandon(opening, scope, None)
            return reason
        opening.result()
        return None


async def _abandon(opening: asyncio.Future[Any], scope: PausableScope, error: BaseException | None) -> None:
    opening.add_done_callback(lambda done: done.cancelled() or done.exception())
    opening.cancel()
    if kit.has_opened(scope):
        await scope.close(error)


def _governed_copy(loop: Any, governance: Governance) -> Any:
    if isinstance(loop, GovernedAgentLoop):
        # Another Governance holds it too, and both must see every call.
        copied = GovernedAgentLoop(loop, loop._governance)
        copied._loop = _governed_copy(loop._loop, governance)
        return copied
    # A copy, because the constructor would add the default guardrails a second time.
    loop = copy.copy(loop)
    loop.provider = governed_provider(loop.provider, governance, loop.cost_estimator)
    if loop.tool_registry is not None:
        loop.tool_registry = GovernedToolRegistry(loop.tool_registry, governance, times_executor=True)
    elif loop.tool_executor is not None and tool_execution_limits_from_env().timeout_seconds is not None:
        warnings.warn(
            "Without a tool registry, AGENT_RT_EXECUTION_TIMEOUT_SECONDS also counts the wait for approval. "
            "Register the executor's tools to time only their work.",
            stacklevel=4,
        )
    if loop.tool_executor is not None:
        loop.tool_executor = GovernedToolExecutor(loop.tool_executor, governance, loop.tool_registry)
    return loop
