"""What the server counts, for Prometheus. A label is ours or the operator's, and never something that an agent sent."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..engine import Engine
from ..engine.runs import is_heartbeat
from ..notices import Dispatcher
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict
from ..store import approvals, deliveries, freezes, runs
from ..store.clock import now
from .policy_watch import PolicyWatch
from .tls import Certificate

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics(Collector):
    """Counters are this replica's own. Gauges are read when they are asked for, most of them from the store."""

    def __init__(
        self, engine: Engine, watch: PolicyWatch, certificate: Certificate | None, notices: Dispatcher | None
    ) -> None:
        self._engine, self._watch, self._certificate, self._notices = engine, watch, certificate, notices
        self._registry = registry = CollectorRegistry()
        self._verdicts = Counter(
            "openbox_verdicts", "Verdicts given.", ["identity", "event", "verdict", "rule"], registry=registry
        )
        self._seconds = Histogram(
            "openbox_gate_seconds",
            "From an event's arrival until its verdict is committed.",
            ["event"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._local = Counter(
            "openbox_local_verdicts",
            "Verdicts that agents gave themselves.",
            ["identity", "outcome"],
            registry=registry,
        )
        self._errors = Counter(
            "openbox_error_replies", "Requests answered with an error.", ["status", "code"], registry=registry
        )
        # `labels` checks its values and takes a lock, which costs more than the counting.
        self._series: dict[tuple[str, ...], tuple[Counter, Histogram]] = {}
        registry.register(self)
        ProcessCollector(registry=registry)

    def count_verdict(self, event: GovernanceEvent, owner: str, verdict: Verdict, seconds: float) -> None:
        if not (is_heartbeat(event) or verdict.additions.needs_prompt):
            labels = runs.key_name(owner), event.kind, verdict.kind, verdict.rule_id or ""
            if (series := self._series.get(labels)) is None:
                series = self._series[labels] = self._verdicts.labels(*labels), self._seconds.labels(event.kind)
            series[0].inc()
            series[1].observe(seconds)
        if (is_disputed := verdict.additions.disputed) is not None:
            self._local.labels(runs.key_name(owner), "disputed").inc(is_disputed)  # so that an alert sees the first
            self._local.labels(runs.key_name(owner), "agreed").inc(not is_disputed)

    def count_error(self, status: int, code: str) -> None:
        self._errors.labels(status, code).inc()

    def text(self) -> bytes:
        """This reads the store, so it belongs in a thread."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_store()
        yield from self._of_policies()
        if self._notices:
            failed = CounterMetricFamily(
                "openbox_delivery_failures", "Failed webhooks and notices.", labels=["kind", "outcome"]
            )
            for labels, count in self._notices.failures.items():
                failed.add_metric(labels, count)
            yield failed
        if self._certificate:
            expires = self._certificate.expires.timestamp()
            yield GaugeMetricFamily("openbox_certificate_expiry_timestamp_seconds", "When TLS stops working.", expires)

    def _of_store(self) -> list[Metric]:
        with self._engine.store.read() as tx:
            waiting, oldest = approvals.count_pending(tx), approvals.pending(tx, limit=1)
            frozen, unsent = len(freezes.in_force(tx)), deliveries.backlog(tx)
        age = max((now() - oldest[0].requested_at) / 1e6, 0) if oldest else 0
        return [
            GaugeMetricFamily("openbox_waiting_requests", "Requests that wait for a person.", waiting),
            GaugeMetricFamily("openbox_oldest_waiting_request_seconds", "How long the oldest has waited.", age),
            GaugeMetricFamily("openbox_waiting_deliveries", "Webhooks and notices not yet sent.", unsent.waiting),
            GaugeMetricFamily(
                "openbox_oldest_waiting_delivery_seconds", "The oldest one's age.", unsent.oldest_seconds
            ),
            GaugeMetricFamily("openbox_freezes", "Freezes in force.", frozen),
        ]

    def _of_policies(self) -> list[Metric]:
        in_force = GaugeMetricFamily("openbox_policy_info", "The policies in force.", labels=["identity", "digest"])
        stale = GaugeMetricFamily(
            "openbox_policy_reload_failed", "1 while a changed file is not in force.", labels=["identity"]
        )
        for identity, file in self._engine.policies.files.items():
            policy, fault = file.state
            in_force.add_metric([identity, policy.digest], 1)
            stale.add_metric([identity], fault is not None)
        differ = self._watch.replicas_differ
        return [in_force, stale, GaugeMetricFamily("openbox_replicas_differ", "1 while their policies do.", differ)]
