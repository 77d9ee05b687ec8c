"""An activity's row in the record, which is closed exactly once."""

import time
from abc import ABC, abstractmethod
from concurrent.futures import Future

from ..blocking import would_stall_event_loop
from ..errors import Refusal
from ..observe.events import Event, Status
from ..observe.publisher import Observation
from ..protocol import factories
from ..protocol.additions import Outcome
from ..protocol.factories import Completion
from ..protocol.verdicts import Verdict
from ..transport.backlog import when_landed
from .endings import Abandoned, ending_for
from .kernel import Kernel, ToolFilter
from .repeats import Allowed, Repeats
from .state import RunState, new_id


class Row(ABC):
    """The part of an activity that its run, and the work inside it, deal with."""

    is_tool = False
    run: RunState
    # A model call fetches it at its gate, so that listing the tools for its request waits for nothing.
    tool_filter: ToolFilter | None = None

    def __init__(self, kernel: Kernel, name: str, *, gated: bool, reports_end: bool) -> None:
        self.kernel, self.name, self.gated, self.reports_end = kernel, name, gated, reports_end
        # A call that is gated again gets a new `activity_id`, and keeps its `call_id`.
        self.activity_id = self.call_id = new_id()
        # The activity that this one was opened in.
        self.inside: Row | None = None
        self.started = False
        self.closed = False
        self.verdict: Verdict | None = None
        self.outcome: Outcome | None = None
        self.began = time.monotonic()
        self.observation = Observation()
        # The completion waits for the start, and for the events about work inside the activity.
        self.start: tuple[Future[Verdict], ...] = ()
        self._operations: set[Future[Verdict]] = set()
        # How many operations it has begun, and the verdicts that they may reuse, once there is one.
        self.operations_begun = 0
        self.repeats: Repeats | None = None
        # The placeholders that it was given by a sub-agent, a model or another tool, and that its result may hold.
        self.handed: set[str] = set()
        self._end: Future[Verdict] | None = None
        self._refusal_inside: Refusal | None = None

    @property
    def is_unchecked(self) -> bool:
        """Whether its start was let through under `fail_open`."""
        return self.verdict is not None and self.verdict.unchecked

    @abstractmethod
    def _ended_event(self, status: Status, error_type: str | None) -> Event:
        """What listeners are told of its end."""

    def report(
        self, cause: BaseException | None, completion: Completion | None = None, *, gate: bool = False
    ) -> Future[Verdict] | None:
        """Close the row, if it is still open. Nothing here waits, so nothing can cut it short."""
        run = self.run
        with run.lock:
            self.closed = True
            self.record_repeats()
            if run.rows.pop(self.activity_id, None) is None:
                return None
            self.outcome = self._outcome(cause)
            if not (self.reports_end or gate):
                return None
            completion = completion or Completion()
            completion.additions.outcome = self.outcome
            if self.is_unchecked:
                completion.additions.unchecked = True
            # No verdict said whether its output must be judged, so that was handed on too, whatever the rules say.
            went_ahead = self.is_unchecked and self.started and not gate
            if went_ahead and cause is None:
                completion.additions.late = True
            about = (run.identity, self.activity_id, self.name)
            event = factories.activity_completed(*about, ending_for(cause), time.monotonic() - self.began, completion)
            self._end = run.send(event, (*self.start, *self._operations.copy()), gate=gate)
            if went_ahead:
                run.delivery.went_ahead(self._end)
            return self._end

    async def catch_up(self, error: BaseException | None) -> None:
        """With an embedded engine, a call that has returned is in the record, unless the store is in trouble."""
        may_wait = (error is None or isinstance(error, Exception)) and not would_stall_event_loop()
        if self._end and not self._end.done() and self.kernel.is_embedded and may_wait:
            await self.kernel.outbox.catch_up([self._end])

    def cut_off(self) -> None:
        """Close a row that is still open when its run ends."""
        why = Abandoned("its run ended first" if self.started else "it was not needed")
        self.report(why)
        ending = ending_for(why)
        self.publish_end(ending.status, ending.error_type)

    def refused_inside(self, refusal: Refusal) -> None:
        """Something that this activity began was refused. That ends the run, even if it is caught."""
        self._refusal_inside = refusal
        self.run.refuse(refusal)

    def wait_for(self, operation: Future[Verdict]) -> None:
        """Keep this activity's completion behind an event about work inside it."""
        self._operations.add(operation)
        when_landed(operation, self._operations.discard)

    def may_repeat(self, allowed: Allowed) -> None:
        with self.run.lock:
            if not self.closed:
                self.repeats = self.repeats or Repeats(self.run, self.activity_id, self.name, self.wait_for)
                self.repeats.remember(allowed)

    def record_repeats(self) -> None:
        """Send the counts that are owed. The call folds nothing after this."""
        if (repeats := self.repeats) is not None:
            self.repeats = None
            repeats.close()
            if repeats.count:
                self.kernel.publisher.with_span(
                    self.observation, lambda span: span.note_repeats(repeats.count, repeats.failures)
                )

    def publish_end(self, status: Status, error_type: str | None) -> None:
        """Only the first call counts."""
        self.kernel.blind_spots.check(self.run.wants.operations)  # the tool may have imported a driver
        observation, publisher = self.observation, self.kernel.publisher
        with self.run.lock:
            was_open, observation.is_open = observation.is_open, False
        if was_open and (publisher.is_heard or observation.span):
            publisher.publish(lambda: self._ended_event(status, error_type), observation)
            publisher.with_span(observation, lambda span: span.end(error_type))

    def _uphold(self, refusal: Refusal, *, from_inside: bool) -> None:
        """Make the refusal end the run, unless `tell_model` lets the model be told of it instead."""
        tells = self.is_tool and self.kernel.options.on_tool_block == "tell_model"
        refusal.told = tells and refusal.tellable and not from_inside and self.inside is None
        if refusal.told and self.run.standing_refusal() is None:
            return
        refusal.told = False
        if self.inside is not None:
            self.inside.refused_inside(refusal)
        self.run.refuse(refusal)

    def _outcome(self, cause: BaseException | None) -> Outcome | None:
        if not self.started:
            return "not run"
        if not self.is_tool or cause is None:
            return None
        if isinstance(cause, Refusal):
            return "may have partly run"
        return "outcome unknown" if isinstance(cause, TimeoutError) or not isinstance(cause, Exception) else None
