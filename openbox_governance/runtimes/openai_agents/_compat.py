"""The private parts of the OpenAI Agents SDK that the adapter needs."""

import copy
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunConfig, RunContextWrapper, RunState
from agents import tool as runtime
from agents.run_internal.guardrails import agent_tool_input_guardrails
from agents.run_internal.session_persistence import _session_get_items
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from openbox_core.errors import OpenBoxConfigError

# A tool's `on_invoke_tool`, or the function inside it.
Invoke = Callable[[Any, str], Any]
ResolveConfig = Callable[[RunConfig | None], RunConfig]


def parses(invoker: object) -> bool:
    """Whether the tool coerces its arguments and adds defaults, as a `function_tool` does."""
    return getattr(invoker, "prepare_arguments", None) is not None


def prepare_arguments(invoker: Any, text: str) -> tuple[object, dict[str, Any]] | None:
    """A `function_tool`'s parsed input, and its arguments by name after coercion and defaults. None for other tools."""
    if not parses(invoker) or (prepared := invoker.prepare_arguments(text, "")) is None:
        return None
    # That one is for approvals. It gives no arguments at all if they are invalid, or if a validator would have to run.
    prepared = prepared.owner(text, "")
    schema = inspect.getclosurevars(prepared.owner).nonlocals["schema"]
    context = [None] if schema.takes_context else []
    bound = schema.signature.bind_partial(*context, *prepared.args, **prepared.kwargs).arguments
    return prepared, dict(list(bound.items())[len(context) :])


async def invoke(tool: FunctionTool, context: ToolContext[Any], text: str, prepared: Any) -> Any:
    """Run the tool under its timeout, with the input that `prepare_arguments` parsed."""
    context.tool_arguments, context._function_tool_arguments = text, prepared
    done = await runtime._invoke_function_tool_with_metadata(function_tool=tool, context=context, arguments=text)
    if done.is_sdk_generated_error:
        exempt_from_output_schema(context)
    return done.output


def exempt_from_output_schema(context: ToolContext[Any]) -> None:
    """Mark this call's result as an error message, which need not fit the tool's output schema."""
    setattr(context, runtime._DEFAULT_FAILURE_HANDLED_ATTR, True)


def with_body(tool: FunctionTool, wrap: Callable[[Invoke], Invoke]) -> FunctionTool:
    """A copy of the tool that runs `wrap(body)`, inside the runtime's `failure_error_function`."""
    copied = copy.copy(tool)
    invoker = copied.on_invoke_tool
    body = wrap(getattr(invoker, "_invoke_tool_impl", invoker))
    if isinstance(invoker, runtime._FailureHandlingFunctionToolInvoker):
        vars(invoker)["_invoke_tool_impl"] = body  # copying the tool gave it an invoker of its own
    else:
        copied.on_invoke_tool = body
    return copied


async def needs_own_approval(tool: FunctionTool, context: RunContextWrapper[Any], text: str, call_id: str) -> bool:
    """Whether the tool's own `needs_approval` stops this call."""
    return (await evaluate_function_tool_approval(tool, context, text, call_id)).outcome != "invoke"


def agent_behind(tool: FunctionTool) -> Any:
    """The agent of a tool that `as_tool` made, or None."""
    return tool._agent_instance if tool._is_agent_tool else None


def set_agent_behind(tool: FunctionTool, agent: Agent[Any] | None) -> None:
    tool._agent_instance = agent


def rebuild_agent_tool(
    tool: FunctionTool, child: Agent[Any], govern: ResolveConfig
) -> tuple[Invoke, ResolveConfig, object]:
    """The body of an `as_tool` tool over a governed agent, how it gets its config from its parent's, and its session.

    `as_tool` keeps its agent and its settings in a closure, so this builds the same function over other cells.
    """
    body: Any = inspect.unwrap(getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool))
    is_closure = inspect.isfunction(body) and body.__closure__ is not None
    cells = dict(zip(body.__code__.co_freevars, body.__closure__, strict=True)) if is_closure else {}
    if not {"self", "resolve_run_config", "session"} <= cells.keys():
        raise OpenBoxConfigError(
            f'The agent behind tool "{tool.name}" cannot be governed, because its on_invoke_tool was replaced. '
            "Use the tool as as_tool() made it, or call GovernedRunner.run inside a function_tool."
        )
    resolve = cells["resolve_run_config"].cell_contents

    def governed_config(parent: RunConfig | None) -> RunConfig:
        return govern(resolve(parent))

    cells["self"], cells["resolve_run_config"] = types.CellType(child), types.CellType(governed_config)
    rebuilt = types.FunctionType(body.__code__, body.__globals__, closure=tuple(cells.values()))
    return agent_tool_input_guardrails()(rebuilt), governed_config, cells["session"].cell_contents


def retarget(handoff: Handoff[Any, Any], govern: Callable[[Any], Any]) -> None:
    """Point a copy of a handoff at the governed agent. A saved state finds its agents through this reference."""
    if handoff._agent_ref is not None and (target := handoff._agent_ref()) is not None:
        handoff._agent_ref = weakref.ref(govern(target))


def is_model_explicit(model: object) -> bool:
    """Whether the application named the model, as opposed to getting the default."""
    return bool(getattr(model, "_model_is_explicit", True))


async def session_items(session: Any, limit: int | None, context: Any) -> list[Any]:
    """Read a session as the runtime does, which passes the run's context to one that takes it."""
    wrapper = context if isinstance(context, RunContextWrapper) else RunContextWrapper(context)
    if limit is None:
        return await _session_get_items(session, wrapper=wrapper)
    return await _session_get_items(session, limit, wrapper=wrapper)


def original_input(state: RunState[Any]) -> str | list[Any]:
    return state._original_input


def context_of(state: RunState[Any]) -> Any:
    """The application's context object, or None."""
    return None if state._context is None else state._context.context


def clear_context(state: RunState[Any]) -> None:
    if state._context is not None:
        state._context.context = None


def invokers_by_call(state: RunState[Any]) -> dict[str, Invoke]:
    """The `on_invoke_tool` of each function call in the last reply, by the call's id."""
    calls = state._last_processed_response.functions if state._last_processed_response else []
    return {each.tool_call.call_id: each.function_tool.on_invoke_tool for each in calls}
