"""The private parts of OpenOPC that the adapter needs."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any


def copy_runtime(runtime: Any) -> Any:
    """A copy with lists of hooks of its own."""
    copied = copy.copy(runtime)
    for name in ("_pre_tool_hooks", "_post_tool_hooks", "_failure_tool_hooks"):
        setattr(copied, name, list(getattr(runtime, name)))
    return copied


def run_newest_post_hook_first(runtime: Any) -> None:
    runtime._post_tool_hooks.insert(0, runtime._post_tool_hooks.pop())


def wrap_own_tools(runtime: Any, wrapper: Callable[..., Any]) -> None:
    """The tools that bypass the registry now run as `wrapper(original, ...)`."""
    runtime._handle_runtime_tool = functools.partial(wrapper, runtime._handle_runtime_tool)


def selected_model(provider: Any, task_type: str | None) -> str:
    return str(provider._select_model(task_type))


def without_aliases(registry: Any, tool: Any, args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments under the names that the tool will get, such as `command` for `cmd`.

    Raises `ValueError` for a name that the tool does not take.
    """
    prepared = registry._prepare_call_args(tool, dict(args))
    return {name: value for name, value in prepared.items() if name in args or name not in ("task", "on_progress")}
