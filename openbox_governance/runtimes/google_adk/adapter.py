"""The plugin, and the places where it enters the runtime.

A plugin's callbacks cannot be the gates. Later callbacks can change what they judged, earlier ones can skip them,
none encloses a tool or hears of a cancelled run, and their errors come out as `RuntimeError`. So these functions are
wrapped once for the process. Outside a governed run each wrapper only calls the original.
"""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.agents.callback_context import CallbackContext
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit
from . import _compat, callbacks, direct_calls, pausing, unsupported
from .invocation import Invocation, current
from .messages import CHAT, text_in
from .model import governed_model
from .tools import GovernedTool, call_tool


class GovernancePlugin(BasePlugin):
    """Governs every run of the app that has it: `App(..., plugins=[GovernancePlugin(governance)])`."""

    def __init__(self, governance: Governance) -> None:
        if not isinstance(governance, Governance):
            raise TypeError(f"GovernancePlugin needs a Governance, not {type(governance).__name__}")
        super().__init__(name="openbox_governance")
        self.governance = governance
        # By the root agent's name, since several apps may share one plugin.
        self._checks: dict[str, unsupported.AgentCheck] = {}

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if current.get() is None:
            raise OpenBoxConfigError("This run did not start in Runner.run_async, so it cannot be governed. Call that.")

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        for check in list(self._checks.values()):
            check.note_tools(callback_context.agent_name, llm_request.tools_dict)

    def _check_agents(self, runner: Runner) -> None:
        # The agent of an `AgentTool` gets its own runner, and has been checked with the rest.
        is_nested = (outer := current.get()) is not None and outer.governance is self.governance
        if not is_nested and runner.agent.name not in self._checks:
            self._checks[runner.agent.name] = unsupported.AgentCheck(self.governance, runner)


def _governance_of(runner: Runner) -> Governance | None:
    """A runner inside a governed run is governed too, as that of `AgentTool(include_plugins=False)` is."""
    for plugin in runner.plugin_manager.plugins:
        if isinstance(plugin, GovernancePlugin):
            plugin._check_agents(runner)
            return plugin.governance
    outer = current.get()
    return outer.governance if outer else None


def _run_async(original: Any) -> Any:
    def run_async(runner: Runner, **options: Any) -> Any:
        governance = _governance_of(runner)
        return Invocation(governance, runner, options).events(original) if governance else original(runner, **options)

    return run_async


def _run_live(original: Any) -> Any:
    def run_live(runner: Runner, **options: Any) -> Any:
        if _governance_of(runner):
            raise OpenBoxConfigError(unsupported.LIVE)
        return original(runner, **options)

    return run_live


def _get_model(original: Any) -> Any:
    async def get_model(flow: Any, invocation_context: InvocationContext) -> Any:
        model = await original(flow, invocation_context)
        if (run := current.get()) is None:
            return model
        unsupported.check_executor(invocation_context.agent)
        return governed_model(model, run.governance, text_in(invocation_context.user_content))

    return get_model


def _summarize(original: Any) -> Any:
    async def summarize(summarizer: LlmEventSummarizer, *, events: list[Event]) -> Any:
        if (run := current.get()) and (state := kit.current_run(run.governance)):
            events = [each for each in events if each.content]
            masked = CHAT.masked([each.content for each in events if each.content], state)
            events = [each.model_copy(update={"content": new}) for each, new in zip(events, masked, strict=True)]
        return await original(summarizer, events=events)

    return summarize


def _call_tool(original: Any) -> Any:
    async def call(tool: Any, args: dict[str, Any], tool_context: Any) -> Any:
        if (run := current.get()) is None:
            return await original(tool, args, tool_context)
        return await call_tool(run.governance, tool, args, tool_context, run.confirmations)

    return call


def _run_tool_node(original: Any) -> Any:
    async def run_node(node: Any, **options: Any) -> Any:
        if run := current.get():
            node = node.model_copy(update={"tool": GovernedTool(node.tool, run.governance)})
        return await original(node, **options)

    return run_node


def _run_confirmed_calls(original: Any) -> Any:
    async def run_calls(processor: Any, context: InvocationContext, request: Any) -> AsyncGenerator[Event, None]:
        async with contextlib.aclosing(original(processor, context, request)) as events:
            async for results in events:
                yield results
                if current.get() and (again := pausing.asked_again(context, results)):
                    yield again

    return run_calls


_patches = kit.Patches()
_patches.wrap(Runner, "run_async", _run_async)
_patches.wrap(Runner, "run_live", _run_live)
_patches.wrap(LlmEventSummarizer, "maybe_summarize_events", _summarize)
_patches.wrap(*_compat.GET_MODEL, _get_model)
_patches.wrap(*_compat.CALL_TOOL, _call_tool)
_patches.wrap(*_compat.AFTER_MODEL, callbacks.watch_reply)
_patches.wrap(*_compat.BUILD_RESULT, callbacks.watch_result)
_patches.wrap(*_compat.RUN_TOOL_NODE, _run_tool_node)
_patches.wrap(*_compat.RUN_CONFIRMED_CALLS, _run_confirmed_calls)
direct_calls.install()
