"""An agent as a tool, run as a governed sub-agent."""

import inspect
import types
from collections.abc import Callable
from typing import Any

from agents import Agent, FunctionTool, RunConfig
from agents.run_internal.guardrails import agent_tool_input_guardrails
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .arguments import Arguments
from .model import first_model_name


def subagent_body(
    tool: FunctionTool, child: Agent[Any], governance: Governance, govern: Callable[[RunConfig | None], RunConfig]
) -> Any:
    """`as_tool` keeps its agent and its settings in a closure, so this builds the same function over governed ones."""
    body: Any = inspect.unwrap(getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool))
    cells = dict(zip(body.__code__.co_freevars, body.__closure__, strict=True)) if _is_closure(body) else {}
    if not {"self", "resolve_run_config"} <= cells.keys():
        raise OpenBoxConfigError(
            f'The agent behind tool "{tool.name}" cannot be governed, because its on_invoke_tool was replaced. '
            "Use the tool as as_tool() made it, or call GovernedRunner.run inside a function_tool."
        )
    resolve = cells["resolve_run_config"].cell_contents
    cells["self"] = types.CellType(child)
    cells["resolve_run_config"] = types.CellType(lambda parent: govern(resolve(parent)))
    rebuilt = types.FunctionType(body.__code__, body.__globals__, closure=tuple(cells.values()))
    start = agent_tool_input_guardrails()(rebuilt)

    async def run(context: Any, text: str) -> Any:
        prompt = Arguments(text).values.get("input")
        model = first_model_name(child, govern(resolve(getattr(context, "run_config", None))))
        async with governance.run_scope(
            prompt if isinstance(prompt, str) else text, model=model, agent_name=child.name
        ):
            return await start(context, text)

    return run


def _is_closure(body: object) -> bool:
    return inspect.isfunction(body) and body.__closure__ is not None
