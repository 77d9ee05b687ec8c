"""Passes what the kernel reports on to listeners and OpenTelemetry."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..options import GovernanceOptions
from ..protocol.verdicts import StoreFault
from .events import Event, RunEnded, RunStarted, StoreFailed, VerdictGiven
from .guard import contained
from .listeners import Listeners

if TYPE_CHECKING:
    from .meters import Meters
    from .spans import Span, Spans


class _Providers:
    """What the application has set up of OpenTelemetry. Nothing here imports it unasked, or sets a provider."""

    def __init__(self) -> None:
        self.spans: Spans | None = None
        self.meters: Meters | None = None

    def refresh(self) -> None:
        if (trace := sys.modules.get("opentelemetry.trace")) is not None:
            provider = trace.get_tracer_provider()
            if type(provider) in (trace.ProxyTracerProvider, trace.NoOpTracerProvider):
                self.spans = None
            elif self.spans is None or self.spans.provider is not provider:
                from .spans import Spans

                self.spans = Spans(provider)
        if (metrics := sys.modules.get("opentelemetry.metrics")) is not None:
            provider = metrics.get_meter_provider()
            # The API does not export its stand-in's class.
            if type(provider).__name__ in ("_ProxyMeterProvider", "NoOpMeterProvider"):
                self.meters = None
            elif self.meters is None or self.meters.provider is not provider:
                from .meters import Meters

                self.meters = Meters(provider)


class Observation:
    """What observers have been told of one run, activity or operation."""

    __slots__ = ("began", "is_open", "span", "verdict")

    def __init__(self) -> None:
        self.began = time.monotonic()
        # Whether they are still owed its end.
        self.is_open = False
        self.span: Span | None = None
        self.verdict: VerdictGiven | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began


class Publisher:
    """It is given functions that build a call's events, so that none is built while nobody listens. It never raises."""

    def __init__(self, options: GovernanceOptions) -> None:
        self._with_content = options.trace_content
        self._otel = _Providers()
        self.listeners = Listeners(self._listener_missed)

    @property
    def is_heard(self) -> bool:
        return bool(self.listeners.inboxes or self._otel.spans or self._otel.meters)

    def run_started(self, run: Observation, event: RunStarted, above: Observation | None) -> None:
        """OpenTelemetry's providers are looked up again at each run, since the application may set them late."""
        with contained("OpenTelemetry"):
            self._otel.refresh()
        self.publish(lambda: event)
        parent = above.span if above else None
        self.open(run, lambda spans: spans.run(event.agent_name, event.run_id, event.resumed, parent))

    def run_ended(self, run: Observation, event: RunEnded, *, unchecked: bool) -> None:
        if run.is_open:
            run.is_open = False
            self.publish(lambda: event, run)
            if unchecked:
                self.with_span(run, lambda span: span.note_unchecked())
            self.with_span(run, lambda span: span.end(event.error_type))

    def publish(self, build: Callable[[], Event], about: Observation | None = None) -> None:
        """The span of `about`, if it has one, takes attributes from the event."""
        if self.is_heard:
            with contained("Watching a run"):
                self._tell(build(), about)

    def open(self, observation: Observation, start_span: "Callable[[Spans], Span | None]") -> None:
        observation.is_open = True
        if self._otel.spans:
            with contained("OpenTelemetry"):
                observation.span = start_span(self._otel.spans)

    def with_span(self, observation: Observation, use: "Callable[[Span], object]") -> None:
        if observation.span:
            with contained("OpenTelemetry"):
                use(observation.span)

    def unanswered(self, run_id: str, fault: BaseException) -> None:
        if isinstance(fault, StoreFault):
            error_type = fault.error_type
            self.publish(lambda: StoreFailed(run_id=run_id, error_type=error_type))

    def dropped(self) -> None:
        if self._otel.meters:
            with contained("OpenTelemetry"):
                self._otel.meters.dropped_telemetry.add(1)

    def _listener_missed(self, count: int) -> None:
        if self._otel.meters:
            with contained("OpenTelemetry"):
                self._otel.meters.dropped_for_listeners.add(count)

    def _tell(self, event: Event, about: Observation | None) -> None:
        self.listeners.publish(event)
        with contained("OpenTelemetry"):
            if about and about.span:
                about.span.note(event, with_content=self._with_content)
            if self._otel.meters:
                self._otel.meters.measure(event)
