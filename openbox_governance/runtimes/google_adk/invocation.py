"""One call of `Runner.run_async`, as one run."""

import contextlib
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.runners import Runner
from google.genai.types import Content
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit
from ..kit import Binding, PausableScope
from . import pausing, unsupported
from .messages import CHAT, text_in

current: ContextVar["Invocation | None"] = ContextVar("openbox_adk_invocation", default=None)


class Invocation:
    """`options` are the arguments of `run_async`."""

    def __init__(self, governance: Governance, runner: Runner, options: dict[str, Any]) -> None:
        self.governance, self._runner, self._options = governance, runner, options
        self.confirmations = pausing.Confirmations(runner.agent.name)
        # What the policy has read: whether replies, and the result of each call until it is in the session.
        self.screens_replies = False
        self.screened_results: dict[str, object] = {}
        self._last: Event | None = None

    async def events(self, run: Callable[..., AsyncGenerator[Event, None]]) -> AsyncGenerator[Event, None]:
        """A request for approval, and all that follows it, waits until the run is saved: a reader may stop there."""
        if getattr(self._options.get("run_config"), "support_cfc", False):
            raise OpenBoxConfigError(unsupported.LIVE)
        scope = await self._open()
        held: list[Event] = []
        async with kit.closing(scope), contextlib.aclosing(scope.steps(lambda: self._steps(run, scope))) as steps:
            async for event in steps:
                self._last = event
                if held or pausing.is_request(event):
                    held.append(event)
                    continue
                try:
                    yield event
                except GeneratorExit:
                    if not self._has_answered():
                        raise
                    break
            self._note_ending(scope)
        for event in held:
            yield event

    async def _open(self) -> PausableScope:
        message: Content | None = self._options.get("new_message")
        prompt, agent = text_in(message), self._runner.agent
        events = await self._earlier_events() if self.governance.options.on_approval == "pause" or not prompt else []
        # A message with no text, such as a tool's late result, goes on with the session's last prompt.
        prompt = prompt or CHAT.prompt([each.content for each in events if each.author == "user" and each.content])
        scope = self.confirmations.resumed_scope(self.governance, events, message) or self.governance.run_scope(
            prompt or None, model=_first_model(agent), agent_name=agent.name, can_pause=True
        )
        await scope.open()
        CHAT.note_unanswered(scope, pausing.paused_calls(events))
        return scope

    async def _earlier_events(self) -> list[Event]:
        names = {name: self._options[name] for name in ("user_id", "session_id")}
        session = await self._runner.session_service.get_session(app_name=self._runner.app_name, **names)
        return session.events if session else []

    async def _steps(
        self, run: Callable[..., AsyncGenerator[Event, None]], scope: PausableScope
    ) -> AsyncGenerator[Event, None]:
        """The session, and so every callback and summariser, gets the masked message."""
        options = self._options
        if (message := options.get("new_message")) is not None:
            (masked,) = CHAT.masked([Content(role="user", parts=message.parts)], scope, withholding=False)
            options = options | {"new_message": masked}
        async with contextlib.aclosing(run(self._runner, **options)) as events:
            while True:
                with Binding(current, self):
                    event = await anext(events, None)
                if event is None:
                    return
                yield event

    def _has_answered(self) -> bool:
        """Whether the last event was the answer. Many readers stop there, and the run has then lost nothing."""
        last = self._last
        is_answer = last is not None and last.is_final_response() and bool(text_in(last.content))
        return is_answer and isinstance(self._runner.agent, LlmAgent)

    def _note_ending(self, scope: PausableScope) -> None:
        signal = self._options.get("abort_signal")
        if signal is not None and signal.is_set():
            scope.stopped("aborted", "cancelled")
        elif not self.confirmations.pause_if_waiting(scope) and self._last and self._last.error_code:
            scope.stopped(self._last.error_code)


def _first_model(agent: object) -> str | None:
    """Known only for a lone agent. With sub-agents, the session decides who answers."""
    if not isinstance(agent, LlmAgent) or agent.sub_agents:
        return None
    return agent.model.model if isinstance(agent.model, BaseLlm) else agent.model or None
