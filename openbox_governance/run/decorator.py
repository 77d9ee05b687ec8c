"""`governance.tool`: govern a plain function."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from ..errors import Blocked
from .frames import frame_in
from .injected import annotated_as_injected, is_context
from .kernel import Kernel
from .run_scope import RunScope
from .signatures import as_declared, schema_of
from .tool_call import ToolCall


def govern_function(
    kernel: Kernel, function: Callable[..., Any], name: str | None, tool_type: str | None
) -> Callable[..., Any]:
    tool = name or getattr(function, "__name__", None)
    if not callable(function) or not tool:
        raise TypeError('governance.tool needs a function with a name; pass one as tool(name="…")')
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{tool} is a generator, so its work would run after its row has closed; return a list")
    kernel.blind_spots.governed_tools.add(tool)
    signature, injected = inspect.signature(function), annotated_as_injected(function)
    annotated = functools.cache(lambda: schema_of(function))

    def schema_for(named: Mapping[str, Any]) -> Mapping[str, Any]:
        properties = {name: annotated()["properties"].get(name, {}) for name in named}
        return annotated() | {"properties": properties, "required": list(named), "additionalProperties": False}

    def left_out(bound: inspect.BoundArguments) -> set[str]:
        """The parameters that are not the call's arguments: a method's `self`, and what a runtime fills in."""
        receiver = _receiver(function, bound)
        return injected | {name for name, value in bound.arguments.items() if name == receiver or is_context(value)}

    def rebind(bound: inspect.BoundArguments, call: ToolCall, named: Mapping[str, Any]) -> None:
        if call.args is not named:  # it was masked or edited
            _rebind(bound, call, left_out(bound))

    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[inspect.BoundArguments, ToolCall | None]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = _named(bound, left_out(bound))
        if _is_already_gated(kernel, tool, named):
            return bound, None
        validate, schema = functools.partial(_require_names, named), functools.partial(schema_for, named)
        call = ToolCall(kernel, RunScope, tool, named, tool_type, validate=validate, schema=schema)
        call.claimed, call.convert = True, functools.partial(as_declared, function)
        return bound, call

    async def governed_async(*args: Any, **kwargs: Any) -> Any:
        bound, call = prepare(args, kwargs)
        if call is None:
            return await function(*args, **kwargs)
        named = call.args
        async with call:
            rebind(bound, call, named)
            call.result = await function(*bound.args, **bound.kwargs)
        return call.result

    def governed(*args: Any, **kwargs: Any) -> Any:
        bound, call = prepare(args, kwargs)
        if call is None:
            return function(*args, **kwargs)
        named = call.args
        with call:
            rebind(bound, call, named)
            call.result = function(*bound.args, **bound.kwargs)
            if inspect.iscoroutine(call.result):
                call.result.close()
                raise TypeError(f"{tool} returned a coroutine, which would run ungoverned; make it `async def`")
        return call.result

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return functools.wraps(function)(governed_async if is_async else governed)


def _is_already_gated(kernel: Kernel, tool: str, args: Mapping[str, Any]) -> bool:
    """Whether a runtime has just gated this very call. That verdict covers one call of the function."""
    frame = frame_in(kernel)
    outer = frame.activity if frame else None
    if not isinstance(outer, ToolCall) or outer.claimed or outer.closed or outer.name != tool:
        return False
    outer.run.check(tool)
    outer.claimed = outer.is_for(args)
    return outer.claimed


def _require_names(named: Mapping[str, Any], edited: Mapping[str, Any]) -> None:
    if named.keys() != edited.keys():
        raise TypeError(f"it must have exactly these arguments: {', '.join(named)}")


def _named(bound: inspect.BoundArguments, left_out: set[str]) -> dict[str, Any]:
    """The arguments as a policy sees them: `**kwargs` by their own names."""
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            if clash := named.keys() & value.keys():
                raise TypeError(f"{min(clash)!r} was passed twice, so a policy could not tell which is meant")
            named |= value
        elif name not in left_out:
            named[name] = value
    return named


def _rebind(bound: inspect.BoundArguments, call: ToolCall, left_out: set[str]) -> None:
    rest = dict(call.args)
    for name in bound.arguments:
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            bound.arguments[name] = rest
        elif name not in left_out:
            if name not in rest:
                raise Blocked(call.name, f"the verdict cannot be applied: it masks the name of parameter {name!r}")
            bound.arguments[name] = rest.pop(name)


def _receiver(function: Callable[..., Any], bound: inspect.BoundArguments) -> str | None:
    """The name of a method's `self` or `cls`. A plain function may have a parameter of that name too."""
    name, value = next(iter(bound.arguments.items()), (None, None))
    if name not in ("self", "cls") or inspect.ismethod(function):
        return None
    home = getattr(function, "__qualname__", "").rpartition(".")[0]
    classes = (*type(value).__mro__, *(value.__mro__ if isinstance(value, type) else ()))
    if any(kind.__qualname__ == home for kind in classes):
        return name
    # A function can also be written elsewhere, and attached to a class afterwards.
    return name if any(_wraps(member, function) for kind in classes for member in vars(kind).values()) else None


def _wraps(member: object, function: Callable[..., Any]) -> bool:
    if not isinstance(member, FunctionType | classmethod):
        return False
    return inspect.unwrap(member, stop=lambda inner: inner is function) is function  # type: ignore[arg-type]
