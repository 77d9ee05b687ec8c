"""Events that an adapter builds itself, for what is neither a tool call nor a model call."""

from collections.abc import Mapping
from typing import Any

from openbox_core.contracts.events import EventEnvelope

from ..errors import Blocked, Refusal
from ..protocol import events
from ..protocol.values import Unjudgeable
from ..protocol.verdicts import Verdict
from .context import frame_in, frames
from .gate import enforce
from .kernel import Kernel
from .run_scope import RunScope
from .watch import Gate

OwnEvent = EventEnvelope | Mapping[str, Any]


async def gate(kernel: Kernel, own: OwnEvent) -> Verdict:
    frame = frame_in(kernel)
    if frame is None:
        async with RunScope(kernel):
            return await gate(kernel, own)
    run = frame.run
    try:
        try:
            event = events.under(run.identity, own)
        except Unjudgeable as fault:
            raise Blocked("The event", f"it cannot be judged: {fault}") from None
        action = str(event.get("activity_type") or event.get("event_type"))
        run.check(action)
        return await enforce(run, run.send(event, gate=True), action, Gate("event", event.get("activity_id")))
    except Refusal as refusal:
        (frame.activity.refused_inside if frame.activity else run.refuse)(refusal)
        raise


def telemetry(kernel: Kernel, own: OwnEvent) -> None:
    run = next((frame.run for frame in frames() if frame.run.kernel is kernel and not frame.run.ended), None)
    if run is None:
        kernel.outbox.drop("", "telemetry() was called outside a run")
        return
    try:
        run.send(events.under(run.identity, own))
    except Unjudgeable as fault:
        kernel.outbox.drop(run.run_id, str(fault))
