"""The kernel tells the watcher what happens, and the watcher tells listeners and OpenTelemetry."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, cast

from ..options import GovernanceOptions
from ..protocol.verdicts import StoreFault, Verdict
from ..run.blind_spots import BlindSpots
from ..run.redacted_view import shown_reason
from ..run.watch import Gate, Watch
from . import events
from .events import ApprovalOutcome, Event, Status, VerdictGiven, frozen
from .guard import contained
from .listeners import Listeners
from .providers import Providers

if TYPE_CHECKING:
    from ..run.activity import Activity
    from ..run.model_call import ModelCall
    from ..run.operation import Operation
    from ..run.state import RunState

P = ParamSpec("P")


def _observed(tell: Callable[Concatenate["Watcher", P], None]) -> Callable[Concatenate["Watcher", P], None]:
    """Do nothing when nobody watches, and keep any fault out of the run when somebody does."""

    @functools.wraps(tell)
    def guarded(watcher: "Watcher", /, *args: P.args, **named: P.kwargs) -> None:
        if watcher.listeners.inboxes or watcher.otel.spans or watcher.otel.meters:
            with contained("Watching a run"):
                tell(watcher, *args, **named)

    return guarded


class Watcher:
    def __init__(self, options: GovernanceOptions) -> None:
        self._options = options
        self._blind_spots = BlindSpots(instrument=options.instrument)
        self.otel = Providers()
        self.listeners = Listeners(self._listener_missed)

    def run_started(self, run: "RunState", *, resumed: bool = False) -> None:
        run.watch.is_open = True
        with contained("OpenTelemetry"):
            self.otel.refresh()
        self._run_started(run, resumed)

    @_observed
    def _run_started(self, run: "RunState", resumed: bool) -> None:
        parent_id = run.parent.run_id if run.parent else None
        self._tell(
            events.RunStarted(run_id=run.run_id, agent_name=run.agent_name, parent_run_id=parent_id, resumed=resumed)
        )
        if self.otel.spans:
            above = run.opened_by or run.parent
            run.watch.span = self.otel.spans.run(
                run.agent_name, run.run_id, resumed, above.watch.span if above else None
            )

    @_observed
    def run_ended(self, run: "RunState", status: Status, error_type: str | None = None) -> None:
        """Rows that are still open, as they are in a pause, end with it."""
        for row in list(run.rows.values()):
            self._activity_ended(row, status, error_type)
        if run.watch.is_open:
            run.watch.is_open = False
            seconds = time.monotonic() - run.watch.began
            self._tell(
                events.RunEnded(run_id=run.run_id, status=status, error_type=error_type, seconds=seconds), run.watch
            )
            if run.watch.span:
                if run.unchecked:
                    run.watch.span.note_unchecked()
                run.watch.span.end(error_type)

    @_observed
    def activity_opened(self, activity: "Activity", *, in_own_run: bool) -> None:
        """Before its gate, so that its span covers the wait and a refusal has one too."""
        above = (activity.inside and activity.inside.watch.span) or activity.run.watch.span
        if self.otel.spans and above:
            if activity.is_tool:
                activity.watch.span = self.otel.spans.tool(activity.name, activity.call_id, above, in_own_run)
            else:
                activity.watch.span = self.otel.spans.model(cast("ModelCall", activity).model, above, in_own_run)

    def activity_started(self, activity: "Activity") -> None:
        self._blind_spots.check(activity.run.wanted)
        self._activity_started(activity)

    @_observed
    def _activity_started(self, activity: "Activity") -> None:
        watch = activity.watch
        about: dict[str, Any] = {"run_id": activity.run.run_id, "activity_id": activity.activity_id}
        content = watch.verdict.input if watch.verdict else None
        if activity.is_tool:
            self._tell(events.ToolStarted(**about, tool=activity.name, args=content), watch)
            return
        model, prompt = cast("ModelCall", activity).model, (content or {}).get("prompt")
        self._tell(events.ModelStarted(**about, model=model, prompt=prompt), watch)
        if watch.span and watch.verdict:
            watch.span.note(watch.verdict)  # it may be the pre-screen's, from before this span

    def activity_ended(self, activity: "Activity", status: Status, error_type: str | None = None) -> None:
        self._blind_spots.check(activity.run.wanted)  # the tool may have imported a driver
        self._activity_ended(activity, status, error_type)

    @_observed
    def _activity_ended(self, activity: "Activity", status: Status, error_type: str | None) -> None:
        """Only the first call counts."""
        watch = activity.watch
        with activity.run.lock:
            if not watch.is_open:
                return
            watch.is_open = False
        about: dict[str, Any] = {"run_id": activity.run.run_id, "activity_id": activity.activity_id}
        about |= {"status": status, "error_type": error_type, "seconds": time.monotonic() - watch.began}
        if activity.is_tool:
            outcome = activity.outcome if activity.started else "not run"
            self._tell(events.ToolEnded(**about, tool=activity.name, outcome=outcome), watch)
        else:
            call = cast("ModelCall", activity)
            about |= {"input_tokens": call.reply.input_tokens, "output_tokens": call.reply.output_tokens}
            self._tell(events.ModelEnded(**about, model=call.reply.model or call.model), watch)
        if watch.span:
            watch.span.end(error_type)

    @_observed
    def gated(self, run: "RunState", gate: Gate, verdict: Verdict | None, seconds: float) -> None:
        # The halt for a run that has ended is our own, and says nothing about what to mask.
        hidden = run.ended or gate.stage == "output"
        content = gate.subject.shown(verdict) if gate.subject and verdict and not hidden else None
        context = verdict.metadata.get("recorded_context") if verdict else None
        word = self._effect(verdict)
        gate.given = VerdictGiven(
            run_id=run.run_id,
            activity_id=gate.activity_id,
            stage=gate.stage,
            tool=gate.tool,
            verdict=word,
            rule_id=verdict.rule_id if verdict else None,
            reason=shown_reason(verdict) if verdict else "",
            unchecked=bool(verdict and verdict.unchecked and word not in ("unanswered", "block", "halt")),
            seconds=seconds,
            input=frozen(content),
            context=frozen(context) if isinstance(context, Mapping) else None,
        )
        watch = gate.subject.watch if gate.subject else None
        if watch and gate.stage != "output":
            watch.verdict = gate.given
        # The prompt and its pre-screen have no span but the run's.
        on_the_run = gate.stage == "prompt" or (gate.stage == "model" and watch and not watch.is_open)
        self._tell(gate.given, run.watch if on_the_run else watch)

    @_observed
    def approval_requested(self, gate: Gate, verdict: Verdict) -> None:
        if (given := gate.given) is not None:
            about: dict[str, Any] = {"tool": given.tool, "rule_id": given.rule_id, "reason": given.reason}
            self._tell(events.ApprovalRequested(**_request(given, verdict), **about, input=given.input))

    @_observed
    def approval_decided(self, gate: Gate, verdict: Verdict, decision: ApprovalOutcome) -> None:
        if gate.given is not None:
            self._tell(events.ApprovalDecided(**_request(gate.given, verdict), decision=decision))

    @_observed
    def operation_opened(self, operation: "Operation", inside: "Activity") -> None:
        if self.otel.spans and inside.watch.span:
            span = operation.watch.span = self.otel.spans.operation(operation.span.kind, inside.watch.span)
            if ids := span.ids():
                operation.span.trace_id, operation.span.span_id = ids

    @_observed
    def file_changed(self, operation: "Operation", inside: "Activity") -> None:
        done, shown = str(operation.span.fields.get("file_operation")), operation.shown_by_all()
        about: dict[str, Any] = {"run_id": inside.run.run_id, "activity_id": inside.activity_id, "operation": done}
        about |= {"path": shown.get("file_path"), "target": shown.get("file_target")}
        self._tell(events.FileChanged(**about, entries=tuple(shown.get("file_entries") or ())))

    @_observed
    def operation_ended(self, operation: "Operation", error_type: str | None) -> None:
        if span := operation.watch.span:
            span.note_operation(operation.span.kind, operation.shown_by_all(), with_content=self._options.trace_content)
            span.end(error_type, operation.result.get("http_status_code"))

    @_observed
    def unanswered(self, run_id: str, fault: BaseException, dropped: bool) -> None:
        if isinstance(fault, StoreFault):
            self._tell(events.StoreFailed(run_id=run_id, error_type=fault.error_type))
        if dropped and self.otel.meters:
            self.otel.meters.dropped_telemetry.add(1)

    def _listener_missed(self, count: int) -> None:
        if self.otel.meters:
            with contained("OpenTelemetry"):
                self.otel.meters.dropped_for_listeners.add(count)

    def _effect(self, verdict: Verdict | None) -> Any:
        """The verdict as the gate acts on it."""
        if verdict is None:
            return "unanswered"
        if verdict.kind in ("halt", "block"):
            return verdict.kind
        if verdict.failed_guardrail is not None:
            return "block"
        return "unanswered" if verdict.unchecked and self._options.on_api_error != "fail_open" else verdict.kind

    def _tell(self, event: Event, watch: Watch | None = None) -> None:
        self.listeners.publish(event)
        with contained("OpenTelemetry"):
            if watch and watch.span:
                watch.span.note(event, with_content=self._options.trace_content)
            if self.otel.meters:
                self.otel.meters.measure(event)


def _request(given: VerdictGiven, verdict: Verdict) -> dict[str, Any]:
    approval_id = str(verdict.metadata.get("approval_id") or "") or None
    return {"run_id": given.run_id, "activity_id": given.activity_id, "approval_id": approval_id}
