"""Drives the inner loop through one governed run: its first turn, and those that the turn-end check asks for."""

import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agent_rt import AgentConfig, AgentRunLimits, AgentRunResult, ContentPart, ModelMessage, checkpoint_from_result

from .. import kit
from ..kit import PausableScope, Status, TurnEndHook, WithheldPrompts
from ._compat import keeping_cancellation
from .checkpoints import RUNTIME, GovernedRunResult, loop_fields, saved
from .messages import CHAT, text_of

# Any other reason, known or not, is a failure.
STATUS: dict[str, Status] = {
    "completed": "completed",
    "cancelled": "cancelled",
    "stop_requested": "cancelled",
    # Agent-RT's own approval manager. Its checkpoint goes on as a new run.
    "waiting_for_approval": "completed",
}


@dataclass
class Turns:
    loop: Any
    agent: AgentConfig
    scope: PausableScope
    settings: dict[str, Any]
    hook: TurnEndHook | None
    began: float = field(default_factory=time.monotonic)
    withheld: WithheldPrompts[ModelMessage] = field(default_factory=WithheldPrompts)

    async def first(self, messages: Sequence[ModelMessage]) -> GovernedRunResult:
        return await self.after(await self._run(self._masked(messages), self._settings()))

    async def resumed(self, result: AgentRunResult) -> GovernedRunResult:
        result = replace(result, messages=tuple(self._masked(result.messages)))
        if result.termination_reason == "waiting_for_approval":
            result = await self._go_on(result, self._settings())
        return await self.after(result)

    async def after(self, result: AgentRunResult) -> GovernedRunResult:
        while self.hook is not None and result.termination_reason == "completed":
            reply = text_of(result.final_response.message) if result.final_response else ""
            step = await self.hook.next_step(kit.run_of(self.scope), reply, result)
            if step.kind == "accept":
                break
            if step.kind == "pause":
                kit.pause(self.scope, RUNTIME, self.agent.name, saved(self._named(result), self.settings))
                return self._named(replace(result, termination_reason="waiting_for_approval"))
            if step.kind == "limit":
                self.scope.stopped("max_continuations")
                return self._named(replace(result, termination_reason="max_turns"))
            if step.kind == "stop":
                result = replace(result, termination_reason="stop_requested")
            else:
                result = await self._continue(result, step.text)
        if result.termination_reason == "waiting_for_approval" and (waiting := self.scope.approval_ids):
            kit.pause(self.scope, RUNTIME, self.agent.name, saved(self._named(result), self.settings))
            return replace(self._named(result), approval_ids=waiting)
        self.scope.stopped(result.termination_reason, STATUS.get(result.termination_reason, "failed"))
        return self._named(result)

    async def _continue(self, result: AgentRunResult, instruction: str) -> AgentRunResult:
        told = ModelMessage("user", (ContentPart("text", text=instruction),))
        settings = self._settings()
        # A new instruction gets its own turns and calls. Time and tokens go on counting.
        limits = settings["limits"]
        settings["limits"] = replace(
            limits, max_turns=limits.max_turns + result.turns, max_tool_calls=limits.max_tool_calls + result.tool_calls
        )
        return await self._go_on(replace(result, messages=(*result.messages, told)), settings)

    async def _go_on(self, result: AgentRunResult, settings: dict[str, Any]) -> AgentRunResult:
        checkpoint = checkpoint_from_result(kit.run_id_of(self.scope), self.agent, result)
        # The loop reads `user_prompt` from the messages, and everything else from the checkpoint.
        prompt = [message for message in result.messages if message.role == "user"][-1:]
        return await self._run(prompt, settings | {"resume_checkpoint": checkpoint})

    async def _run(self, messages: Any, settings: dict[str, Any]) -> AgentRunResult:
        work: Awaitable[AgentRunResult] = self.loop.run(self.agent, messages, **settings)
        return await keeping_cancellation(work, has_token=settings.get("cancellation_token") is not None)

    def _settings(self) -> dict[str, Any]:
        limits = self.settings.get("limits") or AgentRunLimits()
        if limits.timeout_seconds is not None:
            limits = replace(limits, timeout_seconds=max(limits.timeout_seconds - time.monotonic() + self.began, 1e-9))
        return self.settings | {"limits": limits}

    def _masked(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        """The loop gets masked messages, since its hooks read them and its result starts the chat's next turn."""
        self.withheld = CHAT.withheld(messages, self.scope)
        return CHAT.masked(messages, self.scope)

    def _named(self, result: AgentRunResult) -> GovernedRunResult:
        result = replace(result, messages=tuple(self.withheld.put_back(result.messages)))
        return GovernedRunResult(**loop_fields(result), run_id=kit.run_id_of(self.scope))
