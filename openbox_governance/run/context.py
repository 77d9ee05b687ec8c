"""Holding a context variable for a while, and the values that `governance.context` binds."""

import contextlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..observe.guard import contained
from ..protocol.values import Unjudgeable, to_json

if TYPE_CHECKING:
    from ..observe.spans import Span

T = TypeVar("T")

bound_context: ContextVar[Mapping[str, Any]] = ContextVar("openbox_context", default=MappingProxyType({}))


class Binding(Generic[T]):
    """Holds a context variable at a value, under `with` or `async with`."""

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable = variable
        self._value = value
        self._token: Token[T]

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        # An abandoned generator is finalised in another context, where there is nothing to undo.
        with contextlib.suppress(ValueError):
            self._variable.reset(self._token)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class _SpanBinding(Binding[T]):
    """Also makes a span the current one, so that the application's own spans fall under ours."""

    def __init__(self, variable: ContextVar[T], value: T, span: "Span") -> None:
        super().__init__(variable, value)
        self._span = span
        self._undo: Callable[[], None] = lambda: None

    def __enter__(self) -> None:
        super().__enter__()
        with contained("OpenTelemetry"):
            self._undo = self._span.make_current()

    def __exit__(self, *_: object) -> None:
        try:
            self._variable.reset(self._token)
        except ValueError:  # an abandoned generator is finalised in another context
            return
        self._undo()


def bind(variable: ContextVar[T], value: T, span: "Span | None") -> Binding[T]:
    return Binding(variable, value) if span is None else _SpanBinding(variable, value, span)


def bind_context(values: Mapping[str, Any]) -> Binding[Mapping[str, Any]]:
    try:
        return Binding(bound_context, {**bound_context.get(), **to_json(values)})
    except Unjudgeable as fault:
        raise ValueError(f"context() cannot take these values: {fault}. Pass ids and short labels") from None
