"""The gate: the one place where a verdict becomes a go-ahead or a refusal."""

import logging
from concurrent.futures import Future

from ..blocking import settled
from ..errors import Blocked, GuardrailFailed, Halted, KeyRefused, NoVerdict
from ..wire.verdicts import BadKey, Outage, Unanswered, Verdict
from .approval import await_approval
from .state import RunState

log = logging.getLogger("openbox_governance")


async def enforce(run: RunState, asked: Future[Verdict], action: str, activity_id: str | None) -> Verdict:
    """Wait for the verdict, and for a person if it needs one. Raises unless the action may go ahead.

    The caller must apply `redacted`, or refuse.
    """
    await settled(asked)
    verdict = _verdict(run, asked, action)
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
        await await_approval(run, verdict, action, activity_id)
    if verdict.constraints or (verdict.kind == "constrain" and verdict.redacted is None):
        named = ", ".join(verdict.constraints) or "it names none"
        raise Blocked(action, f"the verdict has a constraint that this SDK cannot enforce ({named})", verdict.rule_id)
    # The run may have been stopped while this action waited.
    run.check(action)
    return verdict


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
