"""Function tools and handoffs whose calls are governed. MCP tools and agents as tools are function tools too."""

import asyncio
import contextlib
import copy
import functools
import json
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, ToolTimeoutError
from agents.tool_context import ToolContext
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from ...governance import Governance
from .. import kit
from ..kit import Binding, Paused, Refusal, ToolCall
from . import _compat, filters


class Arguments:
    """A call's arguments. `values` is what the gate judges: for a `function_tool`, after coercion and defaults."""

    def __init__(self, text: str | None, invoker: Any = None) -> None:
        self.text, self._invoker = text or "", invoker
        self.prepared: Any = None
        try:
            parsed = json.loads(text or "{}")
        except ValueError:
            parsed = None
        self.values: dict[str, Any] = parsed if isinstance(parsed, dict) else {"input": text}
        self._written = self.values
        # The runtime finds the same fault, and tells the model in its own way.
        with contextlib.suppress(Exception):
            self._prepare()

    def after(self, admitted: Mapping[str, Any]) -> "Arguments":
        """What to run, once the gate may have masked or edited the values."""
        if admitted is self.values:
            return self
        # What the gate left alone is parsed from the model's own words again, so that no validator applies twice.
        same = [n for n in admitted if n in self._written and json.dumps(admitted[n]) == json.dumps(self.values.get(n))]
        return Arguments(json.dumps(dict(admitted) | {name: self._written[name] for name in same}), self._invoker)

    def validate(self, edited: Mapping[str, Any]) -> None:
        arguments = self.after(edited)
        arguments._prepare()
        if kit.changed_arguments(edited, arguments.values):
            raise ValueError("the tool would convert or add a value; give every argument, in its own type")

    def _prepare(self) -> None:
        if (found := _compat.prepare_arguments(self._invoker, self.text)) is not None:
            self.prepared, self.values = found[0], to_jsonable_python(found[1], fallback=repr)


# The calls that met their gate before the runtime invoked them, by run, tool and call id.
EarlyVerdicts = dict[tuple[str, str, str], tuple[Arguments, ToolCall | Refusal]]

_running: ContextVar[ToolCall] = ContextVar("openai_agents_call")


class ToolGate:
    """Stands in the place of a tool's `on_invoke_tool`. `governed` is the copy to give to the agent."""

    def __init__(self, tool: FunctionTool, governance: Governance, early: EarlyVerdicts, body: Any) -> None:
        self.tool, self.governance = tool, governance
        self._inner = _compat.with_body(tool, lambda own: _noting_failures(body or own))
        self._early = early
        self.governed = copy.copy(tool)
        # The inner copy keeps the timeout, so its clock starts after the verdict.
        self.governed.on_invoke_tool, self.governed.timeout_seconds = self, None
        if governance.options.on_approval == "pause" or callable(tool.needs_approval):
            self.governed.needs_approval = self._interrupts

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        try:
            arguments, call = await self._admitted(context.tool_call_id, text)
            async with kit.closing(call):
                with call.bound():
                    kit.recheck(call)
                    await self._run(call, context, arguments)
        except Refusal as refusal:
            told = kit.tell_model(refusal)
            _compat.exempt_from_output_schema(context)
            return told
        return call.result

    async def _interrupts(self, context: RunContextWrapper[Any], params: dict[str, Any], call_id: str) -> bool:
        """The runtime can interrupt only here, so a run that may pause meets its gate here."""
        text = json.dumps(params)
        return await _compat.needs_own_approval(self.tool, context, text, call_id) or await self.waits(call_id, text)

    async def waits(self, call_id: str, text: str) -> bool:
        """Whether the call must pause. Any other outcome is kept for when the runtime invokes it."""
        key = self._key(call_id)
        if kit.can_pause(self.governance) and key not in self._early:
            arguments = self._arguments(text)
            try:
                self._early[key] = arguments, await self._open(arguments, call_id)
            except Paused:
                return True
            except Refusal as refusal:
                self._early[key] = arguments, refusal
        return False

    async def _admitted(self, call_id: str, text: str) -> tuple[Arguments, ToolCall]:
        if (early := self._early.pop(self._key(call_id), None)) is None:
            arguments = self._arguments(text)
            return arguments, await self._open(arguments, None)
        # The arguments that were judged are the ones that run, whatever `text` says by now.
        arguments, outcome = early
        if isinstance(outcome, Refusal):
            raise outcome
        return arguments, outcome

    def _arguments(self, text: str) -> Arguments:
        arguments = Arguments(text, self.tool.on_invoke_tool)
        is_invalid = arguments.prepared is None and _compat.parses(self.tool.on_invoke_tool)
        if is_invalid and kit.awaits_values(self.governance, arguments.values):
            arguments.values = kit.with_defaults(arguments.values, self.tool.params_json_schema)
        return arguments

    def _key(self, call_id: str) -> tuple[str, str, str]:
        run = kit.current_run(self.governance)
        return run.run_id if run else "", self.tool.qualified_name, call_id

    async def _open(self, arguments: Arguments, key: str | None) -> ToolCall:
        child = getattr(_compat.agent_behind(self.tool), "name", None)
        name, schema = self.tool.qualified_name, self.tool.params_json_schema
        call = self.governance.activity(
            name, arguments.values, subagent_name=child, key=key, validate=arguments.validate, schema=schema
        )
        return await call.open()

    async def _run(self, call: ToolCall, context: ToolContext[Any], given: Arguments) -> None:
        arguments = given.after(call.args)
        try:
            if arguments is not given:
                kit.require_as_judged(call.args, arguments.values)
        except ValidationError as fault:
            call.failure, call.result = fault, kit.faults_in(fault)
            _compat.exempt_from_output_schema(context)
            return
        with Binding(_running, call):
            call.result = await _compat.invoke(self._inner, context, arguments.text, arguments.prepared)
        if isinstance(call.failure, asyncio.CancelledError):
            call.failure = ToolTimeoutError(self.tool.name, self.tool.timeout_seconds or 0)


def _noting_failures(work: _compat.Invoke) -> _compat.Invoke:
    """The tool's body, with its errors recorded before `failure_error_function` turns them into text."""

    @functools.wraps(work, updated=())
    async def noted(context: Any, text: str) -> Any:
        try:
            return await work(context, text)
        except BaseException as error:
            _running.get().failure = error
            raise

    return noted


class HandoffGate:
    """Stands in the place of `on_invoke_handoff`. `governed` is the copy to give to the agent."""

    def __init__(
        self, handoff: Handoff[Any, Any], governance: Governance, govern: Callable[[Agent[Any]], Agent[Any]]
    ) -> None:
        self.handoff, self.governance, self._govern = handoff, governance, govern
        self.governed = copy.copy(handoff)
        self.governed.on_invoke_handoff = self
        self.governed.failure_error_function = self._as_result

    async def __call__(self, context: RunContextWrapper[Any], text: str) -> Agent[Any]:
        arguments = Arguments(text)
        async with self.governance.activity(self.handoff.tool_name, arguments.values) as call:
            # A handoff of the caller's own making may choose its agent only now.
            target = self._govern(await self.handoff.on_invoke_handoff(context, arguments.after(call.args).text))
            call.result = {"assistant": target.name}
        # Set only when needed, since a conversation that the provider holds can have no filter.
        if filters.needs_masking(self.handoff, self.governance):
            self.governed.input_filter = filters.masking_handoff_filter(self.handoff, self.governance)
        return target

    def _as_result(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, Refusal):
            return kit.tell_model(error)
        if self.handoff.failure_error_function is None:
            raise error
        return self.handoff.failure_error_function(context, error)
