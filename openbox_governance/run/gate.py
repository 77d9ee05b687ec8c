"""The gate: the one place where a verdict becomes a go-ahead or a refusal."""

import dataclasses
import logging
import time
from concurrent.futures import Future

from ..blocking import settled
from ..errors import Blocked, Expired, GuardrailFailed, Halted, KeyRefused, NoVerdict, Rejected, WaitTimedOut
from ..observe.events import ApprovalOutcome
from ..protocol.verdicts import BadKey, Outage, Unanswered, Verdict
from .approval import await_approval
from .pending_call import GateAgain
from .state import RunState
from .watch import Gate

log = logging.getLogger("openbox_governance")

_DECISIONS: dict[type, ApprovalOutcome] = {Rejected: "rejected", Expired: "expired", WaitTimedOut: "timed_out"}


async def enforce(run: RunState, asked: Future[Verdict], action: str, gate: Gate) -> Verdict:
    """Wait for the verdict, and for a person if it needs one. Raises unless the action may go ahead.

    The caller must apply `redacted`, or refuse.
    """
    began = run.asked_at.pop(asked, None) or time.monotonic()
    await settled(asked)
    verdict = None
    try:
        verdict = _verdict(run, asked, action)
    finally:
        run.kernel.watcher.gated(run, gate, verdict, time.monotonic() - began)
    reason = verdict.reason or "no reason given"
    if verdict.kind == "halt":
        run.raise_if_refused()  # a server repeats a halt, and the first one says why
        raise Halted(action, reason, verdict.rule_id)
    if verdict.kind == "block":
        raise Blocked(action, reason, verdict.rule_id)
    if verdict.failed_guardrail is not None:
        raise GuardrailFailed(action, verdict.failed_guardrail, verdict.rule_id)
    if verdict.unchecked:
        _go_on_unchecked(run, action, verdict.reason or "the policy server says that one of its checks is down")
    if verdict.kind == "require_approval":
        await _ask_a_person(run, verdict, action, gate)
    if verdict.constraints or (verdict.kind == "constrain" and verdict.redacted is None):
        named = ", ".join(verdict.constraints) or "it names none"
        raise Blocked(action, f"the verdict has a constraint that this SDK cannot enforce ({named})", verdict.rule_id)
    # The run may have been stopped while this action waited.
    run.check(action)
    return verdict


async def _ask_a_person(run: RunState, verdict: Verdict, action: str, gate: Gate) -> None:
    watcher = run.kernel.watcher
    if not gate.is_resumed:
        watcher.approval_requested(gate, verdict)
    try:
        answer = await await_approval(run, verdict, action, gate)
    except (Rejected, Expired, WaitTimedOut) as refusal:
        if refusal is not run.standing_refusal():  # that one answers another request
            watcher.approval_decided(gate, verdict, _DECISIONS[type(refusal)])
        raise
    watcher.approval_decided(gate, verdict, "approved")
    if (again := answer.asked_again) is not None:
        gate.given = gate.given and dataclasses.replace(gate.given, rule_id=again.rule_id, reason=again.reason)
        await _ask_a_person(run, again, action, gate)
    elif answer.gate_again or answer.edited is not None:
        if gate.stage != "tool":
            raise Rejected(action, "the approver edited it, and only a tool call can be edited", verdict.rule_id)
        raise GateAgain(answer.edited)


def _verdict(run: RunState, asked: Future[Verdict], action: str) -> Verdict:
    try:
        verdict = asked.result()
    except Outage as outage:
        return Verdict("allow", str(outage), unchecked=True)
    except BadKey as fault:
        raise KeyRefused(action, str(fault)) from None
    except Unanswered as fault:
        raise NoVerdict(action, str(fault)) from None
    run.wanted = verdict.metadata.get("wants") or ()
    return verdict


def _go_on_unchecked(run: RunState, action: str, why: str) -> None:
    if run.kernel.options.on_api_error != "fail_open":
        raise NoVerdict(action, why)
    run.check(action)
    run.unchecked = True
    log.warning('%r was not checked, and goes ahead because on_api_error="fail_open": %s', action, why)
