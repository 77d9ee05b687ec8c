"""Typed fields that travel as the keys of a JSON object."""

import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Literal, Self

from .values import JsonObject


@dataclass(slots=True, kw_only=True)
class Declared:
    """Fields that are left off the wire while they are None."""

    # Keys that are not declared, and values of the wrong type. They mean nothing here, but the record keeps them.
    other: JsonObject = field(default_factory=dict)

    @classmethod
    def from_wire(cls, raw: JsonObject) -> Self:
        kind: type = cls
        found, readers = cls(), _readers(kind)
        for name, value in raw.items():
            if name in readers and (typed := readers[name](value)) is not None:
                setattr(found, name, typed)
            else:
                found.other[name] = value
        return found

    def to_wire(self) -> JsonObject:
        raw = dict(self.other)
        for name, value in self._given():
            raw[name] = value.to_wire() if hasattr(value, "to_wire") else value
        return raw

    def without(self, names: Container[str]) -> Self:
        copy = type(self)(other=self.other)
        for name, value in self._given():
            if name not in names:
                setattr(copy, name, value)
        return copy

    def _given(self) -> list[tuple[str, object]]:
        kind: type = type(self)
        names, values = _fields(kind)
        named = zip(names, values(self))  # noqa: B905
        return [field for field in named if field[1] is not None]


@functools.cache
def _readers(kind: type) -> dict[str, Callable[[object], object]]:
    """For each declared field, a function that gives a wire value its declared type, or None if it has another."""
    hints = typing.get_type_hints(kind)
    return {each.name: _reader(hints[each.name]) for each in dataclasses.fields(kind) if each.name != "other"}


def _reader(hint: typing.Any) -> Callable[[object], object]:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        hint = typing.get_args(hint)[0]
    if typing.get_origin(hint) is Literal:
        return lambda value: value if value in typing.get_args(hint) else None
    if hint == list[str]:
        return lambda value: value if isinstance(value, list) and all(isinstance(x, str) for x in value) else None
    if hasattr(hint, "from_wire"):
        shape = dict if issubclass(hint, Declared) else list
        return lambda value: hint.from_wire(value) if isinstance(value, shape) else None
    return lambda value: value if isinstance(value, typing.get_origin(hint) or hint) else None


@functools.cache
def _fields(kind: type) -> tuple[tuple[str, ...], Callable[[object], tuple[object, ...]]]:
    """The names of the declared fields, and a function that gives their values."""
    names = tuple(_readers(kind))
    return names, operator.attrgetter(*names)
