"""The capability that an agent is given, and the copy of it that serves one run.

The gates are a wrapper model and a wrapper toolset. `wrap_model_request` and `wrap_tool_execute` would not do:
every capability's `before_*` hook runs inside them, and could change what had been judged.
"""

import contextlib
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapRunHandler
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset

from ...governance import Governance
from ...run.endings import overrides
from ...run.frames import frame_in
from ...run.pause import PausableScope
from . import pausing, reach
from .messages import history_of, prompt_of, text_in
from .model import first_model_name, governed_model
from .outputs import OutputGate, function_names
from .tools import GovernedToolset


class GovernanceCapability(AbstractCapability[Any]):
    """Governs every run of the agent that has it: `Agent(model, capabilities=[GovernanceCapability(governance)])`."""

    def __init__(self, governance: Governance) -> None:
        if not isinstance(governance, Governance):
            raise TypeError(f"GovernanceCapability needs a Governance, not {type(governance).__name__}")
        self.governance = governance
        self._checked_tools = False

    # The base is a dataclass, whose fields would make any two of these equal.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return _GovernedRun(self)

    def _check_tools(self, names: list[str]) -> None:
        if not self._checked_tools:
            self._checked_tools = True
            self.governance._warn_of_unknown_tools(names)


class _GovernedRun(OutputGate):
    def __init__(self, source: GovernanceCapability) -> None:
        self.governance = source.governance
        self._source = source
        self._scope: PausableScope | None = None
        self.is_spare = False

    def get_ordering(self) -> CapabilityOrdering:
        return self._source.get_ordering()

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if self.is_spare else governed_model(model, self)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return GovernedToolset(toolset, self)

    def bound(self) -> contextlib.AbstractContextManager[None]:
        """One task can drive two runs by turns with `iter`, and then stands in the one that it opened last."""
        frame, scope = frame_in(self.governance._kernel), self._scope
        return contextlib.nullcontext() if scope is None or (frame and frame.run is scope.run) else scope.bound()

    def found_tools(self, ctx: RunContext[Any], names: list[str]) -> None:
        self._source._check_tools([*names, *function_names(ctx.agent.output_type if ctx.agent else ())])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        inner = reach.capabilities_inside(ctx, self)
        self.is_spare = any(isinstance(each, _GovernedRun) and each.governance is self.governance for each in inner)
        if self.is_spare:
            return await handler()
        reach.check_run(ctx, [each for each in inner if not isinstance(each, _GovernedRun)])
        scope = self._scope = pausing.resumed_scope(self.governance, ctx) or self._new_scope(ctx)
        async with scope as run:
            run.pausing.unanswered = pausing.unanswered_calls(ctx.messages)
            result = await handler()
            pausing.pause_if_waiting(scope, ctx, result.output)
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> AgentRunResult[Any]:
        """Only this hook can put another error in the place of the run's own. One from `wrap_run` is dropped."""
        if self._scope is None:
            raise error
        run = self._scope.run
        refusal = run.standing_refusal()
        if refusal is not None and run.refused_something and overrides(refusal, error):
            raise refusal
        raise pausing.explained(self._scope, error)

    def _new_scope(self, ctx: RunContext[Any]) -> PausableScope:
        return self.governance.run_scope(
            prompt_of(ctx.messages) if ctx.prompt is None else text_in(ctx.prompt),
            model=first_model_name(ctx.model) if isinstance(ctx.model, Model) else None,
            agent_name=ctx.agent.name if ctx.agent else None,
            history=history_of(ctx.messages),
            can_pause=True,
        )
