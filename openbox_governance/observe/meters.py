"""OpenTelemetry metrics, drawn from the events that listeners get."""

from opentelemetry.metrics import MeterProvider

from ..version import __version__
from .events import Event, ModelEnded, VerdictGiven

_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]
_TOKENS = [4**power for power in range(14)]


class Meters:
    def __init__(self, provider: MeterProvider) -> None:
        self.provider = provider
        meter = provider.get_meter("openbox_governance", __version__)
        self._verdicts = meter.create_counter("openbox.verdicts", "{verdict}", "Gates, by their verdict.")
        self._gate_time = meter.create_histogram(
            "openbox.gate.duration", "s", "The wait for a verdict.", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens for one call.", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self.dropped_telemetry = meter.create_counter(
            "openbox.telemetry.dropped", "{event}", "Events that did not reach the record."
        )
        self.dropped_for_listeners = meter.create_counter(
            "openbox.listener.dropped", "{event}", "Events that a listener missed."
        )

    def measure(self, event: Event) -> None:
        if isinstance(event, VerdictGiven):
            gate = {"openbox.stage": event.stage, "openbox.verdict": event.verdict}
            rule = {"openbox.rule_id": event.rule_id} if event.rule_id else {}
            self._verdicts.add(1, {**gate, **rule, "openbox.unchecked": event.unchecked})
            self._gate_time.record(event.seconds, gate)
        elif isinstance(event, ModelEnded):
            call = {"gen_ai.operation.name": "chat"} | ({"gen_ai.response.model": event.model} if event.model else {})
            for side, count in (("input", event.input_tokens), ("output", event.output_tokens)):
                if count is not None:
                    self._tokens.record(count, call | {"gen_ai.token.type": side})
