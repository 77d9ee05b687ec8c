"""What a plain function's annotations say of its arguments: their JSON Schema, and the types of edited ones."""

import contextlib
import inspect
import json
import typing
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..protocol.values import JsonObject, to_json


def schema_of(function: Callable[..., Any]) -> JsonObject:
    """A parameter whose annotation is missing, or has no JSON form, may be anything."""
    adapters = _adapters(function)
    found, shared = TypeAdapter.json_schemas([(name, "validation", each) for name, each in adapters.items()])
    return {"type": "object", "properties": {name: schema for (name, _), schema in found.items()}, **shared}


def as_declared(function: Callable[..., Any], name: str, value: object) -> object:
    """An approver's JSON value as the type of this parameter. It raises unless that still reads as the same value."""
    if (adapter := _adapters(function).get(name)) is None:
        return value
    try:
        converted = adapter.validate_json(json.dumps(value))
    except ValidationError as fault:
        raise TypeError(f"{name} is not valid: {fault.errors()[0]['type'].replace('_', ' ')}") from None
    if to_json(converted) != value:
        raise TypeError(f"{name} would change as it takes its type; write it in full, in the form that the call had")
    return converted


def _adapters(function: Callable[..., Any]) -> dict[str, TypeAdapter[Any]]:
    adapters = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD and parameter.annotation is not parameter.empty:
            with contextlib.suppress(Exception):
                adapters[name] = _adapter(function, parameter)
    return adapters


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
