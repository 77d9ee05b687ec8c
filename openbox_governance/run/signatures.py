"""A JSON Schema for a plain function's arguments, from its annotations."""

import contextlib
import inspect
import typing
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from ..protocol.values import JsonObject


def schema_of(function: Callable[..., Any]) -> JsonObject:
    """A parameter whose annotation is missing, or has no JSON form, may be anything."""
    adapters = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD and parameter.annotation is not parameter.empty:
            with contextlib.suppress(Exception):
                adapters[name] = _adapter(function, parameter)
    found, shared = TypeAdapter.json_schemas([(name, "validation", each) for name, each in adapters.items()])
    return {"type": "object", "properties": {name: schema for (name, _), schema in found.items()}, **shared}


def _adapter(function: Callable[..., Any], parameter: inspect.Parameter) -> TypeAdapter[Any]:
    # One at a time, so that a name which exists only for type checkers spoils no other parameter.
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    hint = typing.get_type_hints(holder, names, include_extras=True)["it"]
    if parameter.kind is parameter.VAR_POSITIONAL:
        hint = list[hint]  # type: ignore[valid-type]
    elif parameter.default is None:
        hint = hint | None
    adapter: TypeAdapter[Any] = TypeAdapter(hint)
    adapter.json_schema()
    return adapter
