"""A toolset whose calls are governed. It wraps all of a run's tools: functions, toolsets and MCP servers."""

import inspect
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext, Tool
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
    # The ids of the calls that go to the gate as the model wrote them, because a placeholder failed validation.
    unvalidated: set[str | None]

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
        key, schema = ctx.tool_call_id, tool.tool_def.parameters_json_schema
        with self.run.bound():
            awaits_values = kit.awaits_values(self.run.governance, tool_args)
        if is_raw := key in self.run.unvalidated:
            tool_args = _as_validation_gives(tool_args, tool)
        arguments = _Arguments(tool_args, tool, ctx, awaits_values, is_raw)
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


def _as_validation_gives(args: dict[str, Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    """With their defaults. The fields of a tool's only model come bare, and rules know them under its name."""
    function = getattr(tool.toolset, "tools", {}).get(tool.tool_def.name)
    name = function.function_schema.single_arg_name if isinstance(function, Tool) else None
    filled: dict[str, Any] = kit.with_defaults(args, tool.tool_def.parameters_json_schema)
    return {name: filled} if name else filled


@dataclass(frozen=True)
class _Arguments:
    """An approver's edit is JSON, and the tool expects its own types."""

    given: dict[str, Any]
    tool: ToolsetTool[Any]
    ctx: RunContext[Any]
    awaits_values: bool
    is_raw: bool

    def check_edit(self, edited: Mapping[str, Any]) -> None:
        parsed = self._parsed(edited)
        altered = parsed.keys() ^ edited.keys() or self._changed(edited) & set(kit.changed_arguments(edited, parsed))
        if altered:
            raise ValueError(f"it would get another value for {', '.join(sorted(altered))}; give that in full")

    async def typed(self, args: Mapping[str, Any]) -> dict[str, Any]:
        if not (self.is_raw or self._changed(args)) and args.keys() == self.given.keys():
            return dict(args)
        typed = self._restored(args) if self.is_raw or self.awaits_values else self._masked_or_edited(args)
        if self.tool.args_validator_func is not None:
            checked = self.tool.args_validator_func(self.ctx, **typed)
            if inspect.isawaitable(checked):
                await checked
        return typed

    def _restored(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The tool has yet to see the values, and may reject them."""
        try:
            if self.is_raw:
                text, context = json.dumps(to_json(args)), self.ctx.validation_context
                typed = dict(self.tool.args_validator.validate_json(text, context=context))
            else:
                changed = self._changed(args)
                typed = dict(args) | {name: value for name, value in self._parsed(args).items() if name in changed}
            kit.require_as_judged(args, typed)
        except ValidationError as fault:
            raise ModelRetry(kit.faults_in(fault)) from None
        return typed

    def _masked_or_edited(self, args: Mapping[str, Any]) -> dict[str, Any]:
        try:
            parsed = self._parsed(args)
        except ValueError:  # a mask need not fit the schema, and an edit has been checked
            parsed = {}
        fitting = (name for name in self._changed(args) & parsed.keys() if to_json(parsed[name]) == to_json(args[name]))
        return dict(args) | {name: parsed[name] for name in fitting}

    def _changed(self, args: Mapping[str, Any]) -> set[str]:
        return {name for name, value in args.items() if name not in self.given or value is not self.given[name]}

    def _parsed(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self.tool.args_validator.validate_python(dict(args), context=self.ctx.validation_context))
