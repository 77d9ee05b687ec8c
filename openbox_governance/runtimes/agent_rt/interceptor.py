"""Puts the gate inside `ToolRegistry.execute`, for one call.

Hooks and guardrails rewrite the arguments, so a gate outside `execute` would judge the wrong ones. The tool's
timeout and `return_error` wrap the handler, so a gate inside it would be timed out and swallowed. The audit hook
at `start` lies between the two. It cannot change arguments, so the handler is wrapped to get the masked ones.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_rt import RegisteredTool, ToolAuditEvent, ToolLifecycleHooks, validate_tool_arguments

from ...governance import Governance
from .. import kit
from ..kit import Refusal, ToolCall


class Interceptor:
    def __init__(self, governance: Governance, outer: ToolCall | None = None) -> None:
        """`outer` is a gate that this call has already passed. It stands unless the arguments change."""
        self._governance = governance
        self._outer = outer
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

        async def governed(args: Mapping[str, Any], second: Any) -> Any:
            if self._call is None:
                return await handler(args, second)
            with self._call.bound():
                return await handler(
                    args if self._followed or self._call.args is self._given else self._call.args, second
                )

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
        validate, schema = functools.partial(validate_tool_arguments, event.definition), event.definition.input_schema
        call = self._governance.activity(name, args, key=event.call.id, validate=validate, schema=schema)
        self._call = await call.open()
