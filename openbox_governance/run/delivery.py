"""The order in which one run's events go out."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from ..blocking import settled, would_stall_event_loop
from ..protocol.additions import Wants
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict
from ..transport.backlog import Queued, still_queued
from ..transport.outbox import Outbox
from .local import Judge, LocalRun


class Delivery:
    """Events travel side by side, except that each waits for the barriers and for those that its sender names."""

    def __init__(self, outbox: Outbox, run_id: str, parent: "Delivery | None", judge: Judge | None = None) -> None:
        self._outbox, self._run_id = outbox, run_id
        # The run's first event: its start, or the note that it was resumed.
        self.first: Future[Verdict] | None = None
        # A sub-agent that got ahead of its parent's start would be judged without the parent's budgets and facts.
        self._barriers: list[Future[Verdict]] = list(parent._barriers) if parent else []
        above = parent._local if parent else None
        self._local: LocalRun | None = judge.open_run(run_id, above, has_parent=bool(parent)) if judge else None
        if parent and above and parent._outbox is not outbox:
            # The server adds this run's calls to its parent's, whose own judge will not see them.
            above.leave_to_server()
            self._barriers += above.last_kept
        # The token that each event carries, if the server keeps the run's state.
        self.claim: str | None = None
        self._asked_at: dict[Future[Verdict], float] = {}
        # The latest events whose actions went ahead unchecked. A run shares them with its sub-agents, as it does facts.
        self._unchecked: set[Future[Verdict]] = parent._unchecked if parent else set()
        # Hears the replies to events that nobody waits for. It is unset as the run leaves, so that they do not hold it.
        self.on_reply: Callable[[Verdict], None] | None = None

    def send(self, event: GovernanceEvent, after: Sequence[Future[Verdict]], *, gate: bool) -> Future[Verdict]:
        began = time.monotonic()
        event.additions.claim = self.claim
        if gate:
            future = (self._local or self._outbox).ask(event, (*self._barriers, *after, *self._unchecked.copy()))
            self._asked_at[future] = began
        else:
            future = (self._local or self._outbox).tell(event, (*self._barriers, *after))
            future.add_done_callback(self._hear)
        return future

    def leave_to_server(self) -> None:
        """From now on the server gives every verdict, even with `decide="local"`."""
        if self._local is not None:
            self._local.leave_to_server()

    def close(self) -> None:
        """The run has ended, or has left this process. Its terminal event may still be sent."""
        self.on_reply = None
        if self._local is not None:
            self._local.close()

    def went_ahead(self, sent: Future[Verdict]) -> None:
        """Its action was not checked. Later gates follow this start or completion, so that the rules know of it."""
        if isinstance(sent, Queued):
            earlier = self._unchecked.copy()
            self._unchecked.add(sent)
            self._unchecked -= earlier.difference(still_queued(earlier)).union(sent.after.copy())

    def add_barrier(self, sent: Future[Verdict]) -> None:
        """Every later event waits for this one. It must have been sent behind the barriers so far."""
        self._barriers = [*self._barriers[:1], sent]

    def queued(self) -> Sequence[Future[Verdict]]:
        """The run's events that have not been recorded yet, from before a pause too."""
        return self._outbox.queued(self._run_id)

    def asked_at(self, gate: Future[Verdict]) -> float:
        """When the gate's event was sent, on the monotonic clock. It is told once."""
        return self._asked_at.pop(gate, None) or time.monotonic()

    async def wants_at_start(self) -> Wants | None:
        """What the answer to the run's start asks for. Raises `Unanswered` if that is still to come."""
        if (first := self.first) is None:
            return None
        if not first.done():
            await settled(reached := self._outbox.reach(first))
            reached.result()
        return first.result().additions.wants if first.exception() is None else None

    async def record_local_verdicts(self) -> None:
        """Wait until the server knows of all that went ahead without it. Raises `Unanswered`."""
        for kept in still_queued(self._local.last_kept if self._local else ()):
            await settled(reached := self._outbox.reach(kept))
            reached.result()

    async def catch_up(self) -> None:
        """Wait until the run's events so far have been recorded, unless there is an outage.

        A run that never needed the server does not wait for it now, if all its events are whole on disk.
        """
        queued = self._outbox.queued(self._run_id)
        is_ending_alone = self._local and self._local.is_all_local and queued and queued[-1].event.kind == "run_ended"
        if is_ending_alone and all(each.entry and each.size is None for each in queued):
            return
        if queued and not (self._outbox.is_down and would_stall_event_loop()):
            await self._outbox.catch_up(queued)

    def _hear(self, sent: Future[Verdict]) -> None:
        if (on_reply := self.on_reply) is not None and sent.exception() is None:
            on_reply(sent.result())
