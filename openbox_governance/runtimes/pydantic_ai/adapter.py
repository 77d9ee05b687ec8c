"""The capability that an agent is given, and the copy of it that serves one run.

The gates are a wrapper model and a wrapper toolset. `wrap_model_request` and `wrap_tool_execute` would not do:
every capability's `before_*` hook runs inside them, and could change what had been judged.
"""

import contextlib
import json
import operator
from typing import Any

from pydantic import ValidationError
from pydantic_ai import AgentRunResult, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapModelRequestHandler, WrapRunHandler
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, UserPromptPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset

from ...governance import Governance
from .. import kit
from ..kit import PausableScope, WithheldPrompts
from . import pausing, unsupported
from .messages import CHAT, prompt_parts, put_back, text_in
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
            kit.warn_of_unknown_tools(self.governance, names)


class _GovernedRun(OutputGate):
    def __init__(self, source: GovernanceCapability) -> None:
        self.governance = source.governance
        self._source = source
        self._scope: PausableScope | None = None
        self._withheld: WithheldPrompts[UserPromptPart] = WithheldPrompts()
        # The run's own list of messages. The one that `wrap_run` gets is replaced as the run begins.
        self._history: list[ModelMessage] = []
        self.is_duplicate = False
        self.unvalidated: set[str | None] = set()

    def get_ordering(self) -> CapabilityOrdering:
        return self._source.get_ordering()

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if self.is_duplicate else governed_model(model, self)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return GovernedToolset(toolset, self)

    def bound(self) -> contextlib.AbstractContextManager[None]:
        """Binds this run. A task that drives two runs in turn with `iter` is otherwise inside the last one opened."""
        return contextlib.nullcontext() if self._scope is None else kit.rebound(self.governance, self._scope)

    def found_tools(self, ctx: RunContext[Any], names: list[str]) -> None:
        self._source._check_tools([*names, *function_names(ctx.agent.output_type if ctx.agent else ())])

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        inner = unsupported.capabilities_inside(ctx, self)
        self.is_duplicate = any(isinstance(each, _GovernedRun) and each.governance is self.governance for each in inner)
        if self.is_duplicate:
            return await handler()
        unsupported.check_run(ctx, [each for each in inner if not isinstance(each, _GovernedRun)])
        scope = self._scope = pausing.resumed_scope(self.governance, ctx) or self._new_scope(ctx)
        async with scope:
            CHAT.note_unanswered(scope, pausing.unanswered_calls(ctx.messages))
            try:
                result = await handler()
            finally:
                put_back(self._history, self._withheld)
            pausing.pause_if_waiting(scope, result.output)
        return result

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        """Other capabilities' history processors, such as a summariser, run inside this hook."""
        self._history = ctx.messages
        request_context.messages = await self.process_history(ctx, request_context.messages)
        return await handler(request_context)

    async def on_tool_validate_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        error: ValidationError | ModelRetry,
    ) -> dict[str, Any]:
        """If only placeholders are at fault, the toolset validates the call once the gate has restored their values."""
        try:
            raw = json.loads(args) if isinstance(args, str) else args
        except ValueError:
            raise error from None
        faults = error.errors() if isinstance(error, ValidationError) else [{"type": "", "input": raw}]
        with self.bound():
            may_pass = all(
                each["type"] not in ("missing", "extra_forbidden") and kit.awaits_values(self.governance, each["input"])
                for each in faults
            )
        if self.is_duplicate or tool_def.kind == "external" or not (may_pass and isinstance(raw, dict)):
            raise error
        self.unvalidated.add(call.tool_call_id)
        return raw

    async def after_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        """A streamed result is often saved before its run has ended. A retry would withhold the prompts again."""
        output = await super().after_output_process(ctx, output_context=output_context, output=output)
        put_back(self._history, self._withheld)
        return output

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        """What this returns becomes the run's history, which is the chat that an application saves."""
        if self._scope is None:
            return messages
        masked = CHAT.masked(messages, self._scope)
        if all(map(operator.is_, masked, messages)):
            return messages
        kept = prompt_parts(CHAT.masked(messages, self._scope, withholding=False))
        self._withheld = WithheldPrompts(prompt_parts(masked), self._withheld.put_back(kept))
        return masked

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> AgentRunResult[Any]:
        """Only this hook can put another error in the place of the run's own. One from `wrap_run` is dropped."""
        if self._scope is None:
            raise error
        raise kit.overriding_refusal(self._scope, error) or pausing.explained(self._scope, error)

    def _new_scope(self, ctx: RunContext[Any]) -> PausableScope:
        return CHAT.run_scope(
            self.governance,
            ctx.messages,
            prompt=None if ctx.prompt is None else text_in(ctx.prompt),
            model=first_model_name(ctx.model) if isinstance(ctx.model, Model) else None,
            agent_name=ctx.agent.name if ctx.agent else None,
            can_pause=True,
        )
