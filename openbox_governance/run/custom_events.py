"""Events that an adapter builds itself, for what is neither a tool call nor a model call."""

from ..errors import Blocked, Refusal
from ..protocol.events import GovernanceEvent
from ..protocol.factories import CustomEvent, custom_event
from ..protocol.values import Unjudgeable
from ..protocol.verdicts import Verdict
from .frames import frame_in, frames
from .gate import Gate, enforce
from .kernel import Kernel
from .run_scope import RunScope
from .state import RunState


async def gate(kernel: Kernel, own: CustomEvent) -> Verdict:
    frame = frame_in(kernel)
    if frame is None:
        async with RunScope(kernel):
            return await gate(kernel, own)
    run = frame.run
    try:
        try:
            event = _placed_in(run, own)
        except Unjudgeable as fault:
            raise Blocked("The event", f"it cannot be judged: {fault}") from None
        action = event.label
        run.check(action)
        return await enforce(run, run.send(event, gate=True), action, Gate("event", event.polled_as))
    except Refusal as refusal:
        (frame.activity.refused_inside if frame.activity else run.refuse)(refusal)
        raise


def telemetry(kernel: Kernel, own: CustomEvent) -> None:
    run = next((frame.run for frame in frames() if frame.run.kernel is kernel and not frame.run.ended), None)
    if run is None:
        kernel.outbox.drop("telemetry() was called outside a run")
        return
    try:
        run.send(_placed_in(run, own))
    except Unjudgeable as fault:
        kernel.outbox.drop(fault)


def _placed_in(run: RunState, own: CustomEvent) -> GovernanceEvent:
    event = custom_event(run.identity, own)
    if event.kind != "note" or event.name in ("paused", "resumed"):
        # It may reuse an id, or stop the run's clock, and only the server can tell what then counts.
        run.delivery.leave_to_server()
    return event
