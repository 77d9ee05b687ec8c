"""The order in which one run's events go out."""

import time
from collections.abc import Sequence
from concurrent.futures import Future

from ..blocking import settled
from ..protocol.additions import Wants
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict
from ..transport.outbox import Outbox
from .wakeup import ring


class Delivery:
    """Events travel side by side, except that each waits for the barriers and for those that its sender names."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        # Every later event waits for these, such as the run's start.
        self.barriers: list[Future[Verdict]] = []
        self._in_flight: set[Future[Verdict]] = set()
        self._asked_at: dict[Future[Verdict], float] = {}

    def send(self, event: GovernanceEvent, after: Sequence[Future[Verdict]], *, gate: bool) -> Future[Verdict]:
        """Call `arrived` once its verdict has been taken in."""
        began = time.monotonic()
        future = (self._outbox.ask if gate else self._outbox.tell)(event, (*self.barriers, *after))
        self._in_flight.add(future)
        if gate:
            self._asked_at[future] = began
        return future

    def send_last(self, event: GovernanceEvent) -> Future[Verdict]:
        return self._outbox.tell(event, self.in_flight(), last=True)

    def arrived(self, future: Future[Verdict]) -> None:
        self._in_flight.discard(future)

    def in_flight(self) -> tuple[Future[Verdict], ...]:
        return tuple(self._in_flight.copy())

    def asked_at(self, gate: Future[Verdict]) -> float:
        """When the gate's event was sent, on the monotonic clock. It is told once."""
        return self._asked_at.pop(gate, None) or time.monotonic()

    async def wants_at_start(self) -> Wants | None:
        """What the answer to the run's start asks for. Every event waits for that answer, so this costs no time."""
        if not self.barriers:
            return None
        await settled(start := self.barriers[0])
        return start.result().additions.wants if start.exception() is None else None

    def flushed(self) -> Future[None] | None:
        """A future that is set when all that is in flight now has arrived. None if nothing is."""
        if not (futures := self.in_flight()):
            return None
        joined: Future[None] = Future()

        def count(_: object) -> None:
            if all(future.done() for future in futures):
                ring(joined)

        for future in futures:
            future.add_done_callback(count)
        return joined
