"""What the watcher keeps about one run, activity or operation."""

import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..observe.events import Stage, VerdictGiven
from ..observe.guard import contained
from ..protocol.verdicts import Verdict
from .context import Binding

if TYPE_CHECKING:
    from ..observe.spans import Span

T = TypeVar("T")


class Watch:
    __slots__ = ("began", "is_open", "span", "verdict")

    def __init__(self) -> None:
        self.began = time.monotonic()
        # Whether observers are still owed its end.
        self.is_open = False
        self.span: Span | None = None
        self.verdict: VerdictGiven | None = None

    def bind(self, variable: ContextVar[T], value: T) -> Binding[T]:
        """Bind the variable, and with it the span, so that the application's own spans fall under ours."""
        return Binding(variable, value) if self.span is None else _SpanBinding(variable, value, self.span)


class Subject(Protocol):
    """What a gate judges."""

    watch: Watch

    def shown(self, verdict: Verdict) -> Mapping[str, Any] | None:
        """Its input, as far as observers may see it."""


@dataclass(slots=True)
class Gate:
    """One gate, as observers are told of it."""

    stage: Stage
    activity_id: str | None
    tool: str | None = None
    subject: Subject | None = None
    given: VerdictGiven | None = None
    can_pause: bool = False
    # Its verdict was given before a pause, and observers have heard of the request.
    is_resumed: bool = False


class _SpanBinding(Binding[T]):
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
