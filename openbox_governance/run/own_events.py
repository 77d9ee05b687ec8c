"""Events that an adapter builds itself, for what is neither a tool call nor a model call."""

from collections.abc import Mapping
from typing import Any

from openbox_core.contracts.events import EventEnvelope

from ..errors import Blocked, Refusal
from ..wire import events
from ..wire.values import Unjudgeable
from ..wire.verdicts import Verdict
from .gate import enforce
from .kernel import Kernel
from .place import place_in, places
from .run_scope import RunScope
from .watch import Gate

OwnEvent = EventEnvelope | Mapping[str, Any]


async def gate(kernel: Kernel, own: OwnEvent) -> Verdict:
    place = place_in(kernel)
    if place is None:
        async with RunScope(kernel):
            return await gate(kernel, own)
    run = place.run
    try:
        try:
            event = events.under(run.origin, own)
        except Unjudgeable as fault:
            raise Blocked("The event", f"it cannot be judged: {fault}") from None
        action = str(event.get("activity_type") or event.get("event_type"))
        run.check(action)
        return await enforce(run, run.send(event, gate=True), action, Gate("event", event.get("activity_id")))
    except Refusal as refusal:
        (place.activity.refused_inside if place.activity else run.refuse)(refusal)
        raise


def telemetry(kernel: Kernel, own: OwnEvent) -> None:
    run = next((place.run for place in places() if place.run.kernel is kernel and not place.run.ended), None)
    if run is None:
        kernel.channel.drop("", "telemetry() was called outside a run")
        return
    try:
        run.send(events.under(run.origin, own))
    except Unjudgeable as fault:
        kernel.channel.drop(run.run_id, str(fault))
