"""A toolset whose calls are governed. It wraps all of a run's tools: functions, toolsets and MCP servers."""

import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from ...governance import Governance
from .. import kit
from ..kit import Paused, Refusal, to_json
from . import pausing, unsupported


class Run(Protocol):
    """What the model and the toolset need of the run that they serve."""

    governance: Governance
    # Set when the agent was given the same Governance twice, and the inner one does the gating.
    is_duplicate: bool

    def bound(self) -> AbstractContextManager[None]: ...

    def found_tools(self, ctx: RunContext[Any], names: list[str]) -> None: ...


@dataclass
class GovernedToolset(WrapperToolset[Any]):
    run: Run

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        unsupported.check_tools(tool.tool_def for tool in tools.values())
        self.run.found_tools(ctx, list(tools))
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if self.run.is_duplicate:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        arguments = _Arguments(tool_args, tool, ctx)
        key, schema = ctx.tool_call_id, tool.tool_def.parameters_json_schema
        call = self.run.governance.activity(name, tool_args, key=key, validate=arguments.check_edit, schema=schema)
        try:
            with self.run.bound():
                async with call:
                    try:
                        call.result = await self.wrapped.call_tool(name, await arguments.typed(call.args), ctx, tool)
                    except (ModelRetry, ToolFailed) as error:
                        # The model reads this message, so it is screened as a result is.
                        call.failure, call.result = error, error.message
        except Paused as paused:
            raise pausing.interrupt(ctx, kit.run_id_of(call), paused) from None
        except Refusal as refusal:
            # Unlike ModelRetry, it spends none of the tool's retries.
            raise ToolFailed(kit.tell_model(refusal)) from None
        if isinstance(failure := call.failure, ModelRetry | ToolFailed):
            kind = ModelRetry if isinstance(failure, ModelRetry) else ToolFailed
            raise failure if call.result == failure.message else kind(str(call.result))
        return call.result


@dataclass(frozen=True)
class _Arguments:
    """An approver's edit is JSON, and the tool expects its own types."""

    given: dict[str, Any]
    tool: ToolsetTool[Any]
    ctx: RunContext[Any]

    def check_edit(self, edited: Mapping[str, Any]) -> None:
        parsed = self._parsed(edited)
        altered = parsed.keys() ^ edited.keys() or {
            name for name in self._changed(edited) if to_json(parsed[name]) != to_json(edited[name])
        }
        if altered:
            raise ValueError(f"it would get another value for {', '.join(sorted(altered))}; give that in full")

    async def typed(self, args: Mapping[str, Any]) -> dict[str, Any]:
        changed, typed = self._changed(args), dict(args)
        if not changed and args.keys() == self.given.keys():
            return typed
        try:
            parsed = self._parsed(args)
        except ValueError:  # a mask need not fit the schema, and an edit has been checked
            parsed = {}
        typed |= {
            name: parsed[name] for name in changed & parsed.keys() if to_json(parsed[name]) == to_json(args[name])
        }
        if self.tool.args_validator_func is not None:
            checked = self.tool.args_validator_func(self.ctx, **typed)
            if inspect.isawaitable(checked):
                await checked
        return typed

    def _changed(self, args: Mapping[str, Any]) -> set[str]:
        return {name for name, value in args.items() if name not in self.given or value is not self.given[name]}

    def _parsed(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self.tool.args_validator.validate_python(dict(args), context=self.ctx.validation_context))
