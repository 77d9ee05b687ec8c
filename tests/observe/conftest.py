import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from openbox_governance import Governance


class Otel:
    """The real SDK, exporting to memory."""

    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = self.traces.get_tracer("app")

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def span(self, name):
        (found,) = [span for span in self.spans if span.name == name]
        return found

    def parents(self):
        names = {span.context.span_id: span.name for span in self.spans}
        return {span.name: names[span.parent.span_id] if span.parent else None for span in self.spans}

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]


@pytest.fixture
def otel(monkeypatch):
    made = Otel()
    # A global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: made.traces)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: made.meters)
    return made


@pytest.fixture
def build(fake_core, monkeypatch):
    """Builds a `Governance` whose events gather in `heard`. They are all there once it is closed."""
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)
    built = []

    def make(**options):
        governance = Governance(**({} if "policy" in options else fake_core.options) | options)
        governance.heard = []
        governance.subscribe(governance.heard.append)
        built.append(governance)
        return governance

    yield make
    for governance in built:
        governance.close()
