"""Whether the application has set up OpenTelemetry. Nothing here imports it, or sets a provider."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .meters import Meters
    from .spans import Spans


class Providers:
    """Looked up at the start of each run, so the application may set them after it builds its `Governance`."""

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
