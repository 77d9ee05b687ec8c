"""One run: its ids, its open rows, the events on their way, and whether it may go on."""

import os
import threading
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ..errors import Halted, NoVerdict, Refusal
from ..observe.events import Status
from ..protocol import events
from ..protocol.events import Ending, Event, RunIdentity
from ..protocol.values import to_json
from ..protocol.verdicts import Verdict
from . import wakeup
from .checkpoint import CannotResume
from .context import bound_context
from .conversation import Masks
from .kernel import Kernel
from .pending_call import PendingCall
from .watch import Watch

if TYPE_CHECKING:
    from .activity import Activity
    from .model_call import ModelCall


def new_id() -> str:
    """A random UUID. The `uuid` module takes five times as long to make one."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


class RunState:
    """A run in progress. Applications read `run_id`, `workflow_id`, `agent_name`, `context` and `parent`."""

    def __init__(self, kernel: Kernel, agent_name: str | None, parent: "RunState | None") -> None:
        options = kernel.options
        self.kernel = kernel
        self.parent = parent
        self.run_id = new_id()
        self.workflow_id = new_id()
        self.context = {"session_id": options.session_id} if options.session_id else {}
        self.context |= bound_context.get()
        # What no later `context` may change: the values that a resumed run was saved with.
        self.pinned_context: dict[str, Any] = parent.pinned_context if parent else {}
        self.context |= self.pinned_context
        # A sub-agent keeps its own name, or the record could not tell it from its parent.
        names = (agent_name, options.agent_name) if parent else (options.agent_name, agent_name)
        self.agent_name = str(self.context.get("agent_name") or names[0] or names[1] or "agent")
        self.identity: RunIdentity = RunIdentity(
            self.workflow_id,
            self.run_id,
            self.agent_name,
            str(self.context.get("task_queue") or options.task_queue or kernel.engine_name),
            family_id=parent.identity.family_id if parent else self.workflow_id,
            parent_workflow_id=parent.workflow_id if parent else None,
        )
        self.prompt: str | None = None
        self.prompt_as_sent = ""
        self.masks = Masks()
        self.prescreen: ModelCall | None = None
        # The tool call that this run was opened in.
        self.opened_by: Activity | None = None
        # What the policy reads beyond the protocol's fields. Our engine says so in its verdicts.
        self.wanted: Any = ()
        self.rows: dict[str, Activity] = {}
        self.awaited: set[str] = set()
        self.refusal: Refusal | None = None
        # False while the only refusal is a halt that no gate has met yet.
        self.refused_something = False
        self.ended = False
        self.suspended = False
        # Whether its runtime can save it. Then `held` has the calls that wait, by the runtime's own id for each.
        self.can_pause = False
        self.held: dict[str, PendingCall] = {}
        # The runtime's ids of the calls in the history that an earlier, paused turn left unanswered.
        self.unanswered: list[str] = []
        # Resumed, and nothing has run since, so another process could still take it over.
        self.is_uncommitted = False
        self.unchecked = False
        self.watch = Watch()
        self.asked_at: dict[Future[Verdict], float] = {}
        self.continuations = 0
        # Held while an event is handed over, so that none can slip in behind the terminal event.
        self.lock = threading.RLock()
        self._in_flight: set[Future[Verdict]] = set()
        self._started: list[Future[Verdict]] = []
        self._began = time.monotonic()

    def __repr__(self) -> str:
        return f"RunState(run_id={self.run_id!r}, agent_name={self.agent_name!r})"

    def start(self) -> None:
        self.kernel.open_runs.add(self)
        self.kernel.watcher.run_started(self)
        if self.kernel.options.send_chain_start_event:
            event = events.run_started(self.identity)
            if self.parent is not None:
                opened_by = self.opened_by.activity_id if self.opened_by else None
                event["metadata"] = {"parent_run_id": self.parent.run_id, "parent_activity_id": opened_by}
            self._started.append(self.send(event))

    def blocked_start(self) -> Verdict | None:
        """Our engine's block of the run's start, if it has come. Nothing waits for it: the first gate repeats it."""
        answered = (start.result() for start in self._started if start.done() and start.exception() is None)
        return next((said for said in answered if said.kind == "block" and "wants" in said.metadata), None)

    def resume(self) -> None:
        self.kernel.open_runs.add(self)
        self.kernel.watcher.run_started(self, resumed=True)
        self._started.extend(self.note("resumed"))

    def commit(self) -> None:
        """Something is about to run. From here a crash must not lead to a second resume."""
        if self.is_uncommitted:
            try:
                self.kernel.checkpoints.commit(self.run_id)
            except CannotResume:
                self.suspend("failed")
                raise
            self.is_uncommitted = False

    def set_prompt(self, prompt: str | None) -> None:
        self.prompt, self.prompt_as_sent = prompt, to_json(prompt or "")

    def current_context(self) -> dict[str, Any]:
        return {**self.context, **bound_context.get(), **self.pinned_context}

    def note(self, name: str, **fields: Any) -> list[Future[Verdict]]:
        """Record what the protocol has no event for. Only our engine asks for such notes."""
        if "notes" not in self.wanted:
            return []
        return [self.send(events.note(self.identity, name, fields), tuple(self._in_flight.copy()))]

    def withdraw(self, approval_id: str) -> None:
        self._started.extend(self.note("withdrawn", approval_id=approval_id))

    def flushed(self) -> Future[Any] | None:
        return wakeup.all_of(list(self._in_flight.copy()))

    def send(self, event: Event, after: tuple[Future[Verdict], ...] = (), *, gate: bool = False) -> Future[Verdict]:
        """Hand an event over, behind the run's start and `after`."""
        outbox, began = self.kernel.outbox, time.monotonic()
        with self.lock:
            if self.ended:
                future: Future[Verdict] = Future()
                future.set_result(Verdict("halt", "its run has already ended"))
                return future
            future = (outbox.ask if gate else outbox.tell)(self._stamped(event, gate), (*self._started, *after))
            self._in_flight.add(future)
            if gate:
                self.asked_at[future] = began
        future.add_done_callback(self._in_flight.discard if gate else self._hear)
        return future

    def refuse(self, refusal: Refusal) -> None:
        """From now on every gate of this run and of its sub-agents raises, whoever catches it."""
        self.refused_something = True
        self._stop(refusal)

    def _stop(self, refusal: Refusal) -> None:
        if self.refusal is None or (isinstance(refusal, Halted) and not isinstance(self.refusal, Halted)):
            self.refusal = refusal
            wakeup.wake_refused()

    def standing_refusal(self) -> Refusal | None:
        return self.refusal or (self.parent.standing_refusal() if self.parent else None)

    def raise_if_refused(self) -> None:
        if (refusal := self.standing_refusal()) is not None:
            self.refused_something = True
            raise refusal

    def check(self, action: str) -> None:
        """Raise unless the run may still act."""
        self.raise_if_refused()
        if self.kernel.closed:
            raise NoVerdict(action, "this Governance is closed; build a new one")
        if self.ended:
            raise Halted(action, "its run has already ended")

    def end(self, ending: Ending, reason: str | None = None) -> Future[Verdict] | None:
        """Close every row and queue the terminal event. Nothing here waits, so nothing can cut it short."""
        options = self.kernel.options
        with self.lock:
            if self.ended:
                return None
            for row in list(self.rows.values()):
                row.cut_off()
            self.ended = True
            self.kernel.open_runs.discard(self)
            self.kernel.watcher.run_ended(self, ending.status, ending.error_type)
            earlier = list(self._in_flight.copy())
            if not (options.send_chain_start_event and options.send_chain_end_event):
                return self.flushed()
            fields: Event = {"duration_ms": round((time.monotonic() - self._began) * 1000, 3)}
            fields["metadata"] = {"termination_reason": reason} if reason else {}
            if self.continuations:
                fields["metadata"]["continuations"] = self.continuations
            if self.unchecked:
                fields["metadata"]["unchecked"] = True
            event = self._stamped(events.run_ended(self.identity, ending, fields))
            return self.kernel.outbox.tell(event, earlier, last=True)

    def suspend(self, status: Status = "paused") -> None:
        """Leave this process with no terminal event. The run has been saved, or another process has taken it over."""
        with self.lock:
            self.kernel.watcher.run_ended(self, status)
            self.rows.clear()
            self.ended = self.suspended = True
            self.kernel.open_runs.discard(self)

    def disown(self) -> None:
        """In a forked child: the run is the parent process's to finish."""
        self.lock = threading.RLock()
        self.ended = True
        for watch in (self.watch, *(row.watch for row in self.rows.values())):
            watch.is_open = False
        self.kernel.open_runs.discard(self)

    def _stamped(self, event: Event, gate: bool = False) -> Event:
        if gate and "prompt" in self.wanted and self.prompt is not None and "activity_id" in event:
            event["metadata"] = {**event.get("metadata", {}), "prompt": self.prompt_as_sent}
        context = self.current_context()
        if context:
            event["metadata"] = {**event.get("metadata", {}), "context": context}
            if context.get("session_id") is not None:
                event["session_id"] = str(context["session_id"])
        return event

    def _hear(self, future: Future[Verdict]) -> None:
        """A reply to telemetry costs no result, but a halt in it stops the run at its next gate."""
        if future.exception() is None:
            verdict = future.result()
            self.wanted = verdict.metadata.get("wants") or ()
            if verdict.kind == "halt" and not self.ended:
                self._stop(Halted("The next action", verdict.reason or "no reason given", verdict.rule_id))
        self._in_flight.discard(future)
