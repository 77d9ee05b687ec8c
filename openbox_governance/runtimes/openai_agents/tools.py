"""A function tool whose calls are governed. MCP tools and agents as tools are function tools too."""

import asyncio
import copy
import functools
import json
from contextvars import ContextVar
from typing import Any

from agents import FunctionTool, RunContextWrapper, ToolTimeoutError
from agents import tool as runtime
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from ...errors import Refusal
from ...governance import Governance
from ...run.frames import frame_in
from ...run.pending_call import Paused
from ...run.tool_call import ToolCall
from .arguments import Arguments

# The calls that met their gate before the runtime invoked them, by run, tool and call id.
Ahead = dict[tuple[str, str, str], tuple[Arguments, ToolCall | Refusal]]

_running: ContextVar[ToolCall] = ContextVar("openai_agents_call")


class ToolGate:
    """Stands in the place of a tool's `on_invoke_tool`. `governed` is the copy to give to the agent."""

    def __init__(self, tool: FunctionTool, governance: Governance, ahead: Ahead, body: Any) -> None:
        self.tool, self.governance = tool, governance
        self._inner = _noting_failures(tool, body)
        self._ahead = ahead
        self.governed = copy.copy(tool)
        # The inner copy keeps the timeout, so its clock starts after the verdict.
        self.governed.on_invoke_tool, self.governed.timeout_seconds = self, None
        if governance.options.on_approval == "pause" or callable(tool.needs_approval):
            self.governed.needs_approval = self._interrupts

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        try:
            arguments, call = await self._admitted(context.tool_call_id, text)
            try:
                with call.bound():
                    call.run.check(call.name)
                    await self._run(call, context, arguments.after(call.args))
            except BaseException as error:
                await call.close(error)
                raise
            await call.close()
        except Refusal as refusal:
            if not refusal.told:
                raise
            _exempt_from_output_schema(context)
            return str(refusal)
        return call.result

    async def _interrupts(self, context: RunContextWrapper[Any], params: dict[str, Any], call_id: str) -> bool:
        """The runtime can interrupt only here, so a run that may pause meets its gate here."""
        text = json.dumps(params)
        if (await evaluate_function_tool_approval(self.tool, context, text, call_id)).outcome != "invoke":
            return True
        return await self.waits(call_id, text)

    async def waits(self, call_id: str, text: str) -> bool:
        """Whether the call must pause. Any other outcome is kept for when the runtime invokes it."""
        frame, key = frame_in(self.governance._kernel), self._key(call_id)
        if frame and frame.run.pausing.is_possible and key not in self._ahead:
            arguments = Arguments(text, self.tool.on_invoke_tool)
            try:
                self._ahead[key] = arguments, await self._open(arguments, call_id)
            except Paused:
                return True
            except Refusal as refusal:
                self._ahead[key] = arguments, refusal
        return False

    async def _admitted(self, call_id: str, text: str) -> tuple[Arguments, ToolCall]:
        if (ahead := self._ahead.pop(self._key(call_id), None)) is None:
            arguments = Arguments(text, self.tool.on_invoke_tool)
            return arguments, await self._open(arguments, None)
        # The arguments that were judged are the ones that run, whatever `text` says by now.
        arguments, outcome = ahead
        if isinstance(outcome, Refusal):
            raise outcome
        return arguments, outcome

    def _key(self, call_id: str) -> tuple[str, str, str]:
        frame = frame_in(self.governance._kernel)
        return frame.run.run_id if frame else "", self.tool.qualified_name, call_id

    async def _open(self, arguments: Arguments, key: str | None) -> ToolCall:
        child = getattr(self.tool._agent_instance, "name", None)
        name = self.tool.qualified_name
        call = self.governance.activity(
            name, arguments.values, subagent_name=child, key=key, validate=arguments.validate
        )
        return await call.open()

    async def _run(self, call: ToolCall, context: ToolContext[Any], arguments: Arguments) -> None:
        context.tool_arguments, context._function_tool_arguments = arguments.text, arguments.prepared
        token = _running.set(call)
        try:
            done = await runtime._invoke_function_tool_with_metadata(
                function_tool=self._inner, context=context, arguments=arguments.text
            )
        finally:
            _running.reset(token)
        call.result = done.output
        if isinstance(call.failure, asyncio.CancelledError):
            call.failure = ToolTimeoutError(self.tool.name, self.tool.timeout_seconds or 0)
        if done.is_sdk_generated_error:
            _exempt_from_output_schema(context)


def _noting_failures(tool: FunctionTool, body: Any) -> FunctionTool:
    """A copy whose errors reach the record before `failure_error_function` turns them into text."""
    inner = copy.copy(tool)
    invoker = inner.on_invoke_tool
    handles = isinstance(invoker, runtime._FailureHandlingFunctionToolInvoker)
    work = body or getattr(invoker, "_invoke_tool_impl", invoker)

    @functools.wraps(work, updated=())
    async def noted(context: Any, text: str) -> Any:
        try:
            return await work(context, text)
        except BaseException as error:
            _running.get().failure = error
            raise

    if handles:
        vars(invoker)["_invoke_tool_impl"] = noted  # copying the tool gave it an invoker of its own
    else:
        inner.on_invoke_tool = noted
    return inner


def _exempt_from_output_schema(context: ToolContext[Any]) -> None:
    setattr(context, runtime._DEFAULT_FAILURE_HANDLED_ATTR, True)
