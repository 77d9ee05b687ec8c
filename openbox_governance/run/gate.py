"""The gate: the one place where a verdict becomes a go-ahead or a refusal."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from ..blocking import settled
from ..errors import Blocked, Expired, GuardrailFailed, Halted, KeyRefused, NoVerdict, Rejected, WaitTimedOut
from ..observe.events import ApprovalDecided, ApprovalOutcome, ApprovalRequested, Effect, Stage, VerdictGiven, frozen
from ..observe.publisher import Observation
from ..protocol.additions import Wants
from ..protocol.verdicts import BadKey, Outage, Unanswered, Verdict, is_freeze
from .approval import await_approval
from .pending_call import GateAgain
from .redacted_view import redacted_reason
from .state import RunState

log = logging.getLogger("openbox_governance")

_OUTCOMES: dict[type, ApprovalOutcome] = {Rejected: "rejected", Expired: "expired", WaitTimedOut: "timed_out"}


@dataclasses.dataclass(slots=True)
class Gate:
    """What is being judged."""

    stage: Stage
    activity_id: str | None
    tool: str | None = None
    # Of the activity or the operation, with the way to get its input as observers may see it.
    observation: Observation | None = None
    redacted_view: Callable[[Verdict], Mapping[str, Any] | None] | None = None
    can_pause: bool = False
    # It starts a tool call that is inside no other call, nor in a run that one opened, so users expect a pause.
    is_top_level: bool = False
    # Its verdict was given before a pause, and observers have heard of the request.
    is_resumed: bool = False
    # What observers were told of the verdict. None while there are none.
    given: VerdictGiven | None = None
    # Under reversible masks: why the action cannot go ahead in an outage even under `fail_open`, if it cannot.
    needs_verdict: Callable[[], str | None] = lambda: None


async def enforce(run: RunState, asked: Future[Verdict], action: str, gate: Gate) -> Verdict:
    """Wait for the verdict, and for a person if it needs one. Raises unless the action may go ahead.

    The caller must apply `redacted`, or refuse.
    """
    began = run.delivery.asked_at(asked)
    await settled(asked)
    verdict = None
    try:
        verdict = _verdict(run, asked, action, gate)
    finally:
        _publish_verdict(run, gate, verdict, began)
    reason = verdict.reason or "no reason given"
    if is_freeze(verdict.rule_id):
        run.kernel.met_freeze_at = time.monotonic()
    if verdict.kind == "halt":
        run.raise_if_refused()  # a server repeats a halt, and the first one says why
        raise Halted(action, reason, verdict.rule_id)
    if verdict.kind == "block":
        raise Blocked(action, reason, verdict.rule_id)
    if verdict.failed_guardrail is not None:
        raise GuardrailFailed(action, verdict.failed_guardrail, verdict.rule_id)
    if verdict.unchecked:
        _go_on_unchecked(run, action, verdict.reason or "the policy server says that one of its checks is down")
        run.delivery.went_ahead(asked)
    if verdict.kind == "require_approval":
        await _ask_a_person(run, verdict, action, gate)
    if verdict.constraints or (verdict.kind == "constrain" and verdict.redacted is None):
        named = ", ".join(verdict.constraints) or "it names none"
        raise Blocked(action, f"the verdict has a constraint that this SDK cannot enforce ({named})", verdict.rule_id)
    # The run may have been stopped while this action waited.
    run.check(action)
    return verdict


async def learn_wants(run: RunState, action: str) -> None:
    """Wait to hear what the policy needs. Without that, a chat's earlier turns could reach the model unscreened."""
    try:
        run.wants = await run.delivery.wants_at_start() or run.wants
    except Unanswered as fault:
        if not (isinstance(fault, Outage) and run.kernel.options.on_api_error == "fail_open"):
            raise NoVerdict(action, str(fault)) from None


async def _ask_a_person(run: RunState, verdict: Verdict, action: str, gate: Gate) -> None:
    if not gate.is_resumed:
        _publish_request(run, gate, verdict)
    if gate.is_top_level and not gate.can_pause and run.kernel.options.on_approval == "pause":
        run.kernel.blind_spots.warn_of_no_pause(action)
    try:
        status = await await_approval(run, verdict, action, gate.activity_id, can_pause=gate.can_pause)
    except (Rejected, Expired, WaitTimedOut) as refusal:
        if refusal is not run.standing_refusal():  # that one answers another request
            _publish_outcome(run, gate, verdict, _OUTCOMES[type(refusal)])
        raise
    _publish_outcome(run, gate, verdict, "approved")
    if (again := status.asked_again) is not None:
        gate.given = gate.given and dataclasses.replace(gate.given, rule_id=again.rule_id, reason=again.reason)
        await _ask_a_person(run, again, action, gate)
    elif status.gate_again or status.edited is not None:
        if gate.stage != "tool":
            raise Rejected(action, "the approver edited it, and only a tool call can be edited", verdict.rule_id)
        raise GateAgain(status.edited)


def _verdict(run: RunState, asked: Future[Verdict], action: str, gate: Gate) -> Verdict:
    try:
        verdict = asked.result()
    except Outage as outage:
        if run.restores and run.kernel.options.on_api_error == "fail_open" and (why := gate.needs_verdict()):
            raise NoVerdict(action, f'on_api_error="fail_open" does not cover it, because {why}. {outage}') from None
        return Verdict("allow", str(outage), unchecked=True)
    except BadKey as fault:
        raise KeyRefused(action, str(fault)) from None
    except Unanswered as fault:
        raise NoVerdict(action, str(fault)) from None
    run.wants = run.kernel.wants = verdict.additions.wants or Wants()
    if issued := verdict.additions.issued:
        run.placeholders.learn(issued)
    return verdict


def _go_on_unchecked(run: RunState, action: str, why: str) -> None:
    if run.kernel.options.on_api_error != "fail_open":
        raise NoVerdict(action, why)
    run.check(action)
    run.unchecked = True
    log.warning('%r was not checked, and goes ahead because on_api_error="fail_open": %s', action, why)


def _publish_verdict(run: RunState, gate: Gate, verdict: Verdict | None, began: float) -> None:
    if not run.kernel.publisher.is_heard:
        return
    observation = gate.observation

    def build() -> VerdictGiven:
        # The halt for a run that has ended is our own, and says nothing about what to mask.
        content = gate.redacted_view(verdict) if gate.redacted_view and verdict and not run.ended else None
        effect = _effect(verdict, fails_open=run.kernel.options.on_api_error == "fail_open")
        gate.given = VerdictGiven(
            run_id=run.run_id,
            activity_id=gate.activity_id,
            stage=gate.stage,
            tool=gate.tool,
            verdict=effect,
            rule_id=verdict.rule_id if verdict else None,
            reason=redacted_reason(verdict) if verdict else "",
            unchecked=bool(verdict and verdict.unchecked and effect not in ("unanswered", "block", "halt")),
            seconds=time.monotonic() - began,
            input=frozen(content),
            context=frozen(verdict.additions.recorded_context) if verdict else None,
        )
        if observation and gate.stage != "output":
            observation.verdict = gate.given
        return gate.given

    # The prompt and its pre-screen have no span but the run's.
    is_on_the_run = gate.stage == "prompt" or (gate.stage == "model" and observation and not observation.is_open)
    run.kernel.publisher.publish(build, run.observation if is_on_the_run else observation)


def _effect(verdict: Verdict | None, *, fails_open: bool) -> Effect:
    """The verdict as the gate acts on it."""
    if verdict is None:
        return "unanswered"
    if verdict.kind in ("halt", "block"):
        return verdict.kind
    if verdict.failed_guardrail is not None:
        return "block"
    return "unanswered" if verdict.unchecked and not fails_open else verdict.kind


def _publish_request(run: RunState, gate: Gate, verdict: Verdict) -> None:
    if (given := gate.given) is not None:
        event = ApprovalRequested(
            run_id=run.run_id,
            activity_id=gate.activity_id,
            approval_id=verdict.additions.approval_id or None,
            tool=gate.tool,
            rule_id=given.rule_id,
            reason=given.reason,
            input=given.input,
        )
        run.kernel.publisher.publish(lambda: event)


def _publish_outcome(run: RunState, gate: Gate, verdict: Verdict, outcome: ApprovalOutcome) -> None:
    if gate.given is not None:
        approval_id = verdict.additions.approval_id or None
        event = ApprovalDecided(
            run_id=run.run_id, activity_id=gate.activity_id, approval_id=approval_id, decision=outcome
        )
        run.kernel.publisher.publish(lambda: event)
