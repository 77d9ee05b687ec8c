"""Puts the gate inside `ToolRegistry.execute`, for one call.

Hooks and guardrails rewrite the arguments, so a gate outside `execute` would judge the wrong ones. The tool's
timeout and `return_error` wrap the handler, so a gate inside it would be timed out and swallowed. The audit hook
at `start` lies between the two. It cannot change arguments, so the handler is wrapped to get the masked ones.
"""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_rt import RegisteredTool, ToolAuditEvent, ToolDefinition, ToolLifecycleHooks, validate_tool_arguments

from ...governance import Governance
from .. import kit
from ..kit import Refusal, ToolCall


def loosened(tool: RegisteredTool) -> RegisteredTool:
    """Agent-RT validates before the gate, where a restored argument is still a placeholder."""
    return replace(tool, definition=replace(tool.definition, input_schema=kit.loosened(tool.definition.input_schema)))


class Interceptor:
    def __init__(self, governance: Governance, awaits_values: bool, outer: ToolCall | None = None) -> None:
        """`outer` is a gate that this call has already passed. It stands unless the arguments change."""
        self._governance = governance
        self._outer = outer
        self._awaits_values = awaits_values
        # The tool's own definition, when the registry was shown a looser one.
        self._declared: ToolDefinition | None = None
        self._call: ToolCall | None = None
        self._given: Mapping[str, Any] | None = None
        self._their_audit: Any = None
        # Another Governance judges what this one lets through, so its arguments carry both sets of masks.
        self._followed = False

    def hooks(self, theirs: ToolLifecycleHooks) -> ToolLifecycleHooks:
        self._their_audit = theirs.audit
        return replace(theirs, audit=self._audit)

    def tool(self, tool: RegisteredTool) -> RegisteredTool:
        handler: Any = tool.contextual_handler or tool.handler

        if self._awaits_values:
            self._declared, tool = tool.definition, loosened(tool)

        async def governed(args: Mapping[str, Any], second: Any) -> Any:
            call = self._call
            if call is not None and not (self._followed or call.args is self._given):
                args = call.args
            if self._declared is not None:
                validate_tool_arguments(self._declared, args)
            with contextlib.nullcontext() if call is None else call.bound():
                return await handler(args, second)

        if tool.contextual_handler is not None:
            return replace(tool, contextual_handler=governed)
        return replace(tool, handler=governed) if handler is not None else tool

    async def finish(self, result: Any) -> Any:
        if self._call is None:
            return result
        self._call.result = result
        await self._call.close()
        return self._call.result

    async def fail(self, error: BaseException) -> None:
        if self._call is not None:
            await self._call.close(error)

    async def _audit(self, event: ToolAuditEvent) -> None:
        # Theirs goes first, so that nothing can touch the arguments after the verdict.
        if self._their_audit is not None:
            await self._their_audit(event)
        if event.phase == "error" and (call := self._call or self._outer) is not None:
            call.failure = event.error
        if event.phase != "start":
            return
        args = self._given = event.call.arguments
        earlier = getattr(self._their_audit, "__self__", None)
        if isinstance(earlier, Interceptor) and earlier._call is not None:
            args, earlier._followed = earlier._call.args, True
        try:
            await self._open(event, args)
        except Refusal as refusal:
            if self._their_audit is not None:
                await self._their_audit(replace(event, phase="error", error=refusal))
            raise

    async def _open(self, event: ToolAuditEvent, args: Mapping[str, Any]) -> None:
        name, outer = event.call.name, self._outer
        if outer is not None and kit.reuse_verdict(outer, name, args):
            return
        if self._call is not None:
            await self._call.close(self._call.failure)  # a registry that retries makes a second call
        self._call = None
        definition = self._declared or event.definition
        validate, schema = functools.partial(validate_tool_arguments, definition), definition.input_schema
        call = self._governance.activity(name, args, key=event.call.id, validate=validate, schema=schema)
        self._call = await call.open()
