"""An agent loop whose runs are governed."""

import asyncio
import copy
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agent_rt import (
    AgentConfig,
    AgentLoop,
    AgentRunLimits,
    AgentRunResult,
    ModelMessage,
    StreamEventHandler,
    TerminationReason,
    tool_execution_limits_from_env,
)

from ...governance import Governance
from ...run.run_scope import RunScope
from ...wire.events import Status
from .executor import GovernedToolExecutor
from .messages import history_of, masked_messages, prompt_of
from .provider import governed_provider
from .registry import GovernedToolRegistry

# Any other reason, known or not, is a failure.
_STATUS: dict[str, Status] = {
    "completed": "completed",
    "cancelled": "cancelled",
    "stop_requested": "cancelled",
    # Agent-RT's own approval manager. Its checkpoint goes on as a new run.
    "waiting_for_approval": "completed",
}


class GovernedAgentLoop:
    """Runs like the `AgentLoop` that it was made from, with the same arguments and results."""

    # Setting an attribute here could not reach the loop, so it is an error.
    __slots__ = ("_governance", "_loop")

    def __init__(self, loop: "AgentLoop | GovernedAgentLoop", governance: Governance) -> None:
        if not isinstance(loop, AgentLoop | GovernedAgentLoop):
            raise TypeError(f"govern_loop needs an agent_rt.AgentLoop, not {type(loop).__name__}")
        self._governance: Governance = governance
        self._loop: Any
        if isinstance(loop, GovernedAgentLoop) and loop._governance is governance:
            self._loop = loop._loop
        else:
            self._loop = _governed_copy(loop, governance)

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

    async def run(self, agent: AgentConfig, messages: Sequence[ModelMessage], **settings: Any) -> AgentRunResult:
        checkpoint = settings.get("resume_checkpoint")
        turns = tuple(checkpoint.messages if checkpoint else messages)
        scope = self._governance.run_scope(
            prompt_of(turns), model=agent.model.model, agent_name=agent.name, history=history_of(turns)
        )
        if stopped := await self._open(scope, settings):
            return AgentRunResult(turns, None, stopped, turns=0, tool_calls=0, total_tokens=0)
        try:
            with scope.bound():
                # The loop gets masked messages, so that its result can start the next turn of the chat.
                masked = masked_messages(messages, scope.run.masks.apply) if scope.run.masks else messages
                result: AgentRunResult = await self._loop.run(agent, masked, **settings)
            scope.stopped(result.termination_reason, _STATUS.get(result.termination_reason, "failed"))
        except BaseException as error:
            await scope.close(error)
            raise
        await scope.close()
        return result

    async def run_streaming(
        self,
        agent: AgentConfig,
        messages: Sequence[ModelMessage],
        on_event: StreamEventHandler,
        **settings: Any,
    ) -> AgentRunResult:
        return await self.run(agent, messages, on_stream_event=on_event, **settings)

    async def _open(self, scope: RunScope, settings: dict[str, Any]) -> TerminationReason | None:
        """Screen the prompt. That can wait for a person, so the run's token and time limit hold here too."""
        token, limits = settings.get("cancellation_token"), settings.get("limits") or AgentRunLimits()
        seconds = [limits.timeout_seconds, self._loop.deadline and self._loop.deadline.remaining_seconds()]
        limit = min((value for value in seconds if value is not None), default=None)
        if token is None and limit is None:
            await scope.open()
            return None
        began = time.monotonic()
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
            scope.stopped(reason, _STATUS.get(reason, "failed"))
            await _abandon(opening, scope, None)
            return reason
        opening.result()
        if limits.timeout_seconds is not None:
            left = max(limits.timeout_seconds - (time.monotonic() - began), 1e-9)
            settings["limits"] = replace(limits, timeout_seconds=left)
        return None


async def _abandon(opening: asyncio.Future[Any], scope: RunScope, error: BaseException | None) -> None:
    opening.add_done_callback(lambda done: done.cancelled() or done.exception())
    opening.cancel()
    if scope.place is not None:
        await scope.close(error)


def _governed_copy(loop: Any, governance: Governance) -> Any:
    if isinstance(loop, GovernedAgentLoop):
        # Another Governance holds it too, and both must see every call.
        twin = GovernedAgentLoop(loop, loop._governance)
        twin._loop = _governed_copy(loop._loop, governance)
        return twin
    # A copy, because the constructor would add the default guardrails a second time.
    loop = copy.copy(loop)
    loop.provider = governed_provider(loop.provider, governance, loop.cost_estimator)
    time_limit = None
    if loop.tool_registry is not None:
        loop.tool_registry = GovernedToolRegistry(loop.tool_registry, governance, times_executor=True)
        time_limit = loop.tool_registry.time_limit
    elif loop.tool_executor is not None and tool_execution_limits_from_env().timeout_seconds is not None:
        warnings.warn(
            "Without a tool registry, AGENT_RT_EXECUTION_TIMEOUT_SECONDS also counts the wait for approval. "
            "Register the executor's tools to time only their work.",
            stacklevel=4,
        )
    if loop.tool_executor is not None:
        loop.tool_executor = GovernedToolExecutor(loop.tool_executor, governance, time_limit)
    return loop
