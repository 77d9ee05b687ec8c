"""The parameters of a tool that its runtime fills in. They can hold the whole chat, and are not the call's arguments.

Classes are matched by package and name, so that no runtime has to be imported.
"""

import contextlib
import inspect
import typing
from collections.abc import Callable
from typing import Any

_CONTEXTS = {
    ("agent_rt", "ToolExecutionContext"),
    ("agents", "RunContextWrapper"),
    ("google", "ReadonlyContext"),
    ("langgraph", "Runtime"),
    ("langgraph", "ToolRuntime"),
    ("opc", "Task"),
    ("pydantic_ai", "RunContext"),
}
_PLAIN = {str, int, float, bool, list, dict, type(None)}
# LangChain passes these as plain dicts, or as any class, so only the annotation tells.
_ANNOTATIONS = {("langchain_core", "RunnableConfig"), ("langgraph", "InjectedState"), ("langgraph", "InjectedStore")}


def is_context(value: object) -> bool:
    """Whether the value is a runtime's context object."""
    return type(value) not in _PLAIN and any(_name(kind) in _CONTEXTS for kind in type(value).__mro__)


def annotated_as_injected(function: Callable[..., Any]) -> set[str]:
    """The names of the parameters whose annotations ask the runtime for its state, its store or its config."""
    hints = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
    if any(isinstance(hint, str) for hint in hints.values()):
        with contextlib.suppress(Exception):  # an annotation may name what is imported only for a type checker
            hints |= typing.get_type_hints(function, include_extras=True)
    return {name for name, hint in hints.items() if any(map(_is_injected, (hint, *typing.get_args(hint))))}


def _is_injected(marker: object) -> bool:
    # `InjectedState("customer")` is one field, which a rule may want to read.
    kind = marker if isinstance(marker, type) else type(marker)
    return _name(kind) in _ANNOTATIONS and not getattr(marker, "field", None)


def _name(kind: type) -> tuple[str, str]:
    return str(kind.__module__).partition(".")[0], kind.__name__
