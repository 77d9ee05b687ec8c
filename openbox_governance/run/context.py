"""Where the current code stands: its run, its activity and the values that `context` bound."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar, Token
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..protocol.values import Unjudgeable, to_json

if TYPE_CHECKING:
    from .activity import Activity
    from .kernel import Kernel
    from .state import RunState

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Frame:
    run: "RunState"
    activity: "Activity | None"
    outer: "Frame | None"


@dataclass(frozen=True, slots=True)
class CurrentCall:
    """The tool call that is running. `call_id` serves as an idempotency key."""

    run_id: str
    call_id: str
    tool: str


current_frame: ContextVar[Frame | None] = ContextVar("openbox_place", default=None)
bound_context: ContextVar[Mapping[str, Any]] = ContextVar("openbox_context", default=MappingProxyType({}))


def frames() -> Iterator[Frame]:
    """From the innermost place outwards."""
    frame = current_frame.get()
    while frame is not None:
        yield frame
        frame = frame.outer


def open_frame() -> Frame | None:
    """The innermost place in a run that is still open, whichever kernel's it is."""
    return next((frame for frame in frames() if not frame.run.ended), None)


def frame_in(kernel: "Kernel") -> Frame | None:
    """The innermost place in a run of this kernel that is still open."""
    for frame in frames():
        if frame.run.ended:
            # A task that outlives a refused run must not carry on in a fresh one.
            frame.run.raise_if_refused()
        elif frame.run.kernel is kernel:
            return frame
    return None


def current_call() -> CurrentCall | None:
    """The governed tool call that this code runs in, or None outside one."""
    for frame in frames():
        if frame.activity is not None and frame.activity.is_tool:
            if frame.activity.closed:
                return None  # a task that outlives its tool must not reuse the key
            return CurrentCall(frame.run.run_id, frame.activity.call_id, frame.activity.name)
    return None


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


def bind_context(values: Mapping[str, Any]) -> Binding[Mapping[str, Any]]:
    try:
        return Binding(bound_context, {**bound_context.get(), **to_json(values)})
    except Unjudgeable as fault:
        raise ValueError(f"context() cannot take these values: {fault}. Pass ids and short labels") from None
