"""Waiting for a person.

The base SDK's poller sleeps a fixed time on an event loop. This wait also serves blocking callers, and ends as
soon as the run is stopped or a decision is made in this process.
"""

import logging
import time

from ..blocking import settled, would_stall_event_loop
from ..errors import Expired, Halted, KeyRefused, Rejected, WaitTimedOut
from ..observe import ApprovalRequested
from ..protocol.polls import ApprovalStatus
from ..protocol.values import JsonObject
from ..protocol.verdicts import BadKey, Unanswered, Verdict
from . import wakeup
from .kernel import Kernel
from .pending_call import Paused, chat_marks
from .state import RunState

log = logging.getLogger("openbox_governance")

_SILENT_SECONDS = 1.0


async def await_approval(
    run: RunState, verdict: Verdict, action: str, activity_id: str | None, *, can_pause: bool
) -> ApprovalStatus:
    """Return once the request is approved, or replaced by a new one. Anything else raises."""
    options = run.kernel.options
    needed = f"it needs approval ({verdict.reason or 'no reason given'})"
    if options.on_approval == "refuse":
        raise Rejected(action, f'{needed}, and on_approval is "refuse"', verdict.rule_id)
    if activity_id is None:
        raise Rejected(action, f"{needed}, and only an activity can be approved", verdict.rule_id)
    if would_stall_event_loop() and not can_pause:
        way_out = "call it with await, or through asyncio.to_thread"
        raise Rejected(action, f"{needed}, and waiting here would block the event loop; {way_out}", verdict.rule_id)

    # Another server has no id for a request and is polled by activity, so one yes could release two waits.
    polled = verdict.additions.approval_id or activity_id
    with run.lock:
        if polled in run.awaited:
            raise Rejected(action, f"{needed}, and its tool already waits for another approval", verdict.rule_id)
        run.awaited.add(polled)
    try:
        return await _await_status(run, verdict, action, polled, can_pause)
    finally:
        run.awaited.discard(polled)


async def _await_status(
    run: RunState, verdict: Verdict, action: str, activity_id: str, can_pause: bool
) -> ApprovalStatus:
    options = run.kernel.options
    began = time.monotonic()
    deadline = began + options.approval_max_wait_seconds
    while True:
        with wakeup.alarm(run.run_id, activity_id, run.standing_refusal) as alarm:
            run.check(action)
            status = await _poll(run, action, activity_id, deadline)
            if status.state == "approved" or status.asked_again is not None:
                return status
            if status.state == "rejected":
                raise Rejected(action, status.reason or "no reason given", verdict.rule_id)
            if status.state == "halted":
                raise Halted(action, status.reason, status.rule_id)
            if status.state == "expired":
                raise Expired(action, status.reason or "nobody answered", verdict.rule_id)
            if can_pause:
                raise Paused(activity_id, verdict.reason)
            if (left := deadline - time.monotonic()) <= 0:
                waited = f"no decision in {options.approval_max_wait_seconds:g} s (approval_max_wait_seconds)"
                timed_out = WaitTimedOut(action, f"{waited}. {status.reason}".strip(), verdict.rule_id)
                timed_out.max_wait_ms = round(options.approval_max_wait_seconds * 1000)
                raise timed_out
            if time.monotonic() - began >= _SILENT_SECONDS:
                _explain_the_wait(run.kernel, verdict)
            await settled(alarm, min(left, options.approval_poll_interval_seconds))


async def waiting_duplicate(run: RunState, tool: str, args: JsonObject) -> str | None:
    """Why this call is refused, if a paused turn of the same chat still means to make the very same one."""
    marks = chat_marks(run.current_context().get("session_id"), run.pausing.unanswered, tool, args)
    for workflow_id, run_id, approval_id in await run.kernel.checkpoints.holding(marks) if marks else ():
        if run_id == run.run_id:
            continue
        asked = run.kernel.outbox.poll(workflow_id, run_id, approval_id)
        await settled(asked)
        if asked.exception() is not None or asked.result().state in ("pending", "approved"):
            return (
                f"the identical call already waits as request {approval_id} of run {run_id}; resume or cancel that run"
            )
    return None


def _explain_the_wait(kernel: Kernel, verdict: Verdict) -> None:
    """Log why the agent seems to hang: once, and only if the application tells nobody itself."""
    if kernel.has_explained_waiting or kernel.publisher.listeners.hear(ApprovalRequested):
        return
    kernel.has_explained_waiting = True
    rule = f" (rule {verdict.rule_id!r})" if verdict.rule_id else ""
    where = "on the policy server" if kernel.options.api_url else "with `openbox-governance approvals list`"
    log.warning("A call is waiting for approval%s. Find it %s. Later waits are not logged.", rule, where)


async def _poll(run: RunState, action: str, activity_id: str, deadline: float) -> ApprovalStatus:
    asked = run.kernel.outbox.poll(run.workflow_id, run.run_id, activity_id)
    # The last poll gets a moment too, so that a decision made just in time counts.
    if not await settled(asked, max(deadline - time.monotonic(), 1.0)):
        return ApprovalStatus("pending", "The last poll was not answered.")
    try:
        return asked.result()
    except BadKey as fault:
        raise KeyRefused(action, str(fault)) from None
    except Unanswered as fault:
        # A failed poll is never a yes, whatever `on_api_error` says.
        return ApprovalStatus("pending", f"The last poll failed: {fault}")
