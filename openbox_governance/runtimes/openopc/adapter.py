"""The governed copy of a runtime, and the run around each of its tasks."""

import copy
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from opc.core.models import TaskStatus
from opc.layer3_agent.runtime_v2 import NativeRuntimeV2

from ...governance import Governance
from .. import kit
from ..kit import Binding, Json, PausableScope, ToolCall
from . import _compat, tools
from .messages import CHAT
from .model import governed_provider

R = TypeVar("R")


def govern(runtime: R, governance: Governance) -> R:
    """A governed copy of a `NativeRuntimeV2`. Its `run()` raises the refusal that ends a run."""
    if not isinstance(runtime, NativeRuntimeV2):
        raise TypeError(
            f"govern() takes a NativeRuntimeV2, not {type(runtime).__name__}. "
            "For a NativeAgent, write: agent.loop = govern(agent.loop, governance)"
        )
    kit.refuse_pause(governance, "OpenOPC")
    governed: R = _governed(runtime, governance)
    kit.warn_of_unknown_tools(governance, [tool.name for tool in runtime.tools.list_tools()])
    return governed


def _governed(runtime: Any, governance: Governance, spawned_by: ToolCall | None = None) -> Any:
    if isinstance(runtime.run, _Runner) and runtime.run.governance is not governance:
        raise ValueError("This runtime is governed by another Governance. Pass govern() the original runtime.")
    governed = _compat.copy_runtime(runtime)
    governed.run = _Runner(governed, governance, spawned_by)
    return governed


@dataclass(frozen=True, slots=True, repr=False)
class _Runner:
    """Stands in for `run`. The gates go on a new copy each time, so they also cover what is added after `govern`."""

    runtime: Any
    governance: Governance
    spawned_by: ToolCall | None

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.spawned_by is None:
            return await self._run(*args, **kwargs)
        with self.spawned_by.bound():
            return await self._run(*args, **kwargs)

    async def _run(
        self,
        system_prompt: str,
        user_message: str,
        context_messages: list[Json] | None = None,
        attachment_refs: Any = None,
        task: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        runtime = self._gated_copy()
        system, user = {"role": "system", "content": system_prompt}, {"role": "user", "content": user_message}
        chat = [system, *(context_messages or ()), user]
        model, name = _compat.selected_model(runtime.llm, None), getattr(task, "assigned_to", None)
        scope = CHAT.run_scope(self.governance, chat, model=model, agent_name=name)
        async with scope:
            # Masked from the start, since OpenOPC saves the prompt and hands it to its memory.
            first, *context, last = CHAT.masked(chat, scope)
            given = (first["content"], last["content"], context, attachment_refs, task, *args)
            with Binding(tools.running_call, None):
                result = await type(runtime).run(runtime, *given, **kwargs)
            _note_ending(scope, result)
        return result

    def _gated_copy(self) -> Any:
        runtime = _compat.copy_runtime(self.runtime)
        runtime.config = runtime.config.model_copy(deep=True)
        # It would start a tool before the reply that asks for it has been judged.
        runtime.config.system.native_runtime.streaming_tool_start.enabled = False
        # It would run a failed command a second time, in a weaker sandbox, on the first one's verdict.
        runtime.config.autonomy.permissions_v2.guardian.auto_retry_sandbox = False
        runtime.llm = governed_provider(runtime.llm, self.governance)
        tools.add_gates(runtime, self.governance)
        if runtime.child_agent_factory is not None:
            runtime.child_agent_factory = _governed_factory(runtime.child_agent_factory, self.governance)
        return runtime


def _governed_factory(factory: Callable[..., Any], governance: Governance) -> Callable[..., Any]:
    @functools.wraps(factory)  # OpenOPC reads its signature
    def build(*args: Any) -> Any:
        agent = copy.copy(factory(*args))
        if not isinstance(getattr(agent, "loop", None), NativeRuntimeV2):
            problem = (
                f"A sub-agent was not started, because {type(agent).__name__} cannot be governed. "
                "Have child_agent_factory return an agent whose `loop` is its NativeRuntimeV2, as NativeAgent's is."
            )
            warnings.warn(problem, stacklevel=1)  # OpenOPC tells the error only to the model
            raise TypeError(problem)
        agent.loop = _governed(agent.loop, governance, tools.running_call.get())
        return agent

    return build


def _note_ending(scope: PausableScope, result: Any) -> None:
    if result.status is TaskStatus.FAILED:
        kit.raise_if_refused(scope)  # OpenOPC takes a refused model call for a provider's error
        reasons = {"Exceeded maximum iterations": "turn_limit", "LLM stream failed": "model_error"}
        scope.stopped(next((why for text, why in reasons.items() if result.content.startswith(text)), "failed"))
    elif result.status is not TaskStatus.DONE:
        scope.stopped(result.status.value, "completed")
