"""One run: who it is, its open rows, and whether it may go on."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from ..errors import Halted, NoVerdict, Refusal
from ..observe.events import RunEnded, RunStarted, Status
from ..observe.publisher import Observation
from ..protocol import factories
from ..protocol.additions import EventAdditions, Wants
from ..protocol.events import Ending, GovernanceEvent
from ..protocol.values import JsonObject, to_json
from ..protocol.verdicts import Verdict
from . import wakeup
from .chat import ChatScreen
from .checkpoint import CannotResume, taken_over
from .context import bound_context
from .conversation import Masks
from .delivery import Delivery
from .kernel import Kernel
from .open_row import OpenRow
from .pending_call import Pausing
from .placeholders import Placeholders


def new_id() -> str:
    """A random UUID. The `uuid` module takes five times as long to make one."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


class RunState:
    """A run in progress. Applications read `run_id`, `workflow_id`, `agent_name`, `context` and `parent`."""

    def __init__(
        self, kernel: Kernel, identity: factories.RunIdentity, context: JsonObject, parent: "RunState | None" = None
    ) -> None:
        self.kernel, self.identity, self.context, self.parent = kernel, identity, context, parent
        self.run_id, self.workflow_id, self.agent_name = identity.run_id, identity.workflow_id, identity.agent
        # What no later `context` may change: the values that a resumed run was saved with.
        self.pinned_context: JsonObject = parent.pinned_context if parent else {}
        # The tool call that this run was opened in.
        self.opened_by: OpenRow | None = None

        self.prompt: str | None = None
        self.prompt_as_sent = ""
        self.masks = Masks()
        self.chat = ChatScreen(self.masks)
        self.wants = Wants()
        is_same_engine = parent is not None and parent.kernel is kernel
        self.placeholders: Placeholders = parent.placeholders if parent and is_same_engine else Placeholders()

        # The activities whose start is recorded and whose end is not, and the one that screened the prompt.
        self.rows: dict[str, OpenRow] = {}
        self.prescreen: OpenRow | None = None
        # The requests for approval that are being polled.
        self.awaited: set[str] = set()
        self.delivery: Delivery = Delivery(
            kernel.outbox, self.run_id, parent.delivery if parent else None, kernel.judge
        )
        self.pausing = Pausing()
        self.observation = Observation()
        # What the run's adapter keeps with it, for code that has only the current frame to go by.
        self.attached: object = None

        self.refusal: Refusal | None = None
        # False while the only refusal is a halt that no gate has met yet.
        self.refused_something = False
        self.unchecked = False
        self.continuations = 0
        self.ended = False
        # Held while an event is handed over, so that none can slip in behind the terminal event.
        self.lock = threading.RLock()

    def __repr__(self) -> str:
        return f"RunState(run_id={self.run_id!r}, agent_name={self.agent_name!r})"

    @property
    def restores(self) -> bool:
        """Whether the policy has reversible masks. A run that has had no verdict goes by its kernel's last one."""
        return (self.wants if self.wants.notes else self.kernel.wants or self.wants).restores

    def start(self, *, resumed: bool = False) -> None:
        self.kernel.open_runs.add(self)
        self.delivery.on_reply = self._hear
        self._publish_start(resumed)
        if resumed:
            self.delivery.first = self.note("resumed", is_barrier=True)
        elif self.kernel.options.send_chain_start_event:
            opened_by = self.opened_by.activity_id if self.opened_by else None
            event = factories.run_started(self.identity, self.parent.run_id if self.parent else None, opened_by)
            self.delivery.first = self.send(event)
            self.delivery.add_barrier(self.delivery.first)

    def beat(self) -> None:
        """Tell our engine that the run's process lives, so that a silent run is not closed as abandoned."""
        if not (self.ended or self.delivery.queued()):
            self.note("alive")

    async def commit(self, *, at_gate: bool = False) -> None:
        """Something is about to run, or to be judged. From here a crash must not lead to a second resume."""
        if self.pausing.is_uncommitted and not (at_gate and self.kernel.checkpoints.checks_events):
            try:
                await self.kernel.checkpoints.commit(self.run_id, self.pausing.token)
            except CannotResume:
                self.pausing.is_taken_over = True
                self.suspend("failed")
                raise
            self.pausing.is_uncommitted = False

    def set_prompt(self, prompt: str | None) -> None:
        self.prompt, self.prompt_as_sent = prompt, to_json(prompt or "")

    def note_refused_prompt(self, prompt: str) -> None:
        """Remember it for the chat's next turn, unless the verdicts are our engine's, which judges it again then."""
        if not self.wants.notes:
            self.kernel.refused_prompts.add(self.current_context().get("session_id"), prompt)

    def current_context(self) -> JsonObject:
        return {**self.context, **bound_context.get(), **self.pinned_context}

    def note(self, name: str, *, is_barrier: bool = False, **fields: object) -> Future[Verdict] | None:
        """Record what the protocol has no event for. Only our engine asks for such notes."""
        if not self.wants.notes:
            return None
        with self.lock:
            sent = self.send(factories.note(self.identity, name, fields), self.delivery.queued())
            if is_barrier:
                self.delivery.add_barrier(sent)
        return sent

    def send(
        self, event: GovernanceEvent, after: Sequence[Future[Verdict]] = (), *, gate: bool = False
    ) -> Future[Verdict]:
        """Hand an event over, behind the run's start and `after`."""
        with self.lock:
            if self.ended:
                future: Future[Verdict] = Future()
                future.set_result(Verdict("halt", "its run has already ended"))
                return future
            lends_prompt = gate and self.wants.prompt and self.prompt is not None
            event.stamp(self.current_context(), self.prompt_as_sent if lends_prompt else None)
            if gate:
                self.kernel.describe_client(event)
            return self.delivery.send(event, after, gate=gate)

    def refuse(self, refusal: Refusal) -> None:
        """From now on every gate of this run and of its sub-agents raises, whoever catches it."""
        self.refused_something = True
        self._stop(refusal)

    def standing_refusal(self) -> Refusal | None:
        return self.refusal or (self.parent.standing_refusal() if self.parent else None)

    def raise_if_refused(self) -> None:
        if (refusal := self.standing_refusal()) is not None:
            self.refused_something = True
            # Each raise would add to the one object's traceback, and a run may have thousands of gates to stop.
            raise refusal.with_traceback(None)
        if self.pausing.is_taken_over:
            raise taken_over(self.run_id)

    def check(self, action: str) -> None:
        """Raise unless the run may still act."""
        self.raise_if_refused()
        if self.kernel.closed:
            raise NoVerdict(action, "this Governance is closed; build a new one")
        if self.ended:
            raise Halted(action, "its run has already ended")

    def end(self, ending: Ending, reason: str | None = None) -> None:
        """Close every row and queue the terminal event. Nothing here waits, so nothing can cut it short."""
        options = self.kernel.options
        with self.lock:
            if self.ended:
                return
            for row in list(self.rows.values()):
                row.cut_off()
            self._leave(ending.status, ending.error_type)
            if not (options.send_chain_start_event and options.send_chain_end_event):
                return
            additions = EventAdditions(termination_reason=reason or None, continuations=self.continuations or None)
            additions.unchecked = self.unchecked or None
            event = factories.run_ended(self.identity, ending, self.observation.seconds, additions)
            event.stamp(self.current_context(), None)
            self.delivery.send(event, self.delivery.queued(), gate=False)

    def suspend(self, status: Status = "paused") -> None:
        """Leave this process with no terminal event. The run has been saved, or another process has taken it over."""
        with self.lock:
            for row in list(self.rows.values()):
                row.record_repeats()
                row.publish_end(status, None)
            self.rows.clear()
            self.pausing.is_suspended = True
            self._leave(status, None)

    def disown(self) -> None:
        """In a forked child: the run is the parent process's to finish."""
        self.lock = threading.RLock()
        self.ended = True
        for observation in (self.observation, *(row.observation for row in self.rows.values())):
            observation.is_open = False
        self.kernel.open_runs.discard(self)

    def _stop(self, refusal: Refusal) -> None:
        if self.refusal is None or (isinstance(refusal, Halted) and not isinstance(self.refusal, Halted)):
            self.refusal = refusal
            wakeup.wake_refused()

    def _hear(self, verdict: Verdict) -> None:
        """A reply to telemetry costs no result, but a halt in it stops the run at its next gate."""
        self.wants = verdict.additions.wants or Wants()
        if verdict.kind == "halt" and not self.ended:
            self._stop(Halted("The next action", verdict.reason or "no reason given", verdict.rule_id))

    def _publish_start(self, resumed: bool) -> None:
        outer = self.opened_by or self.parent
        started = RunStarted(
            run_id=self.run_id,
            agent_name=self.agent_name,
            parent_run_id=self.parent.run_id if self.parent else None,
            resumed=resumed,
        )
        self.kernel.publisher.run_started(self.observation, started, outer.observation if outer else None)

    def _leave(self, status: Status, error_type: str | None) -> None:
        self.ended = True
        self.delivery.close()
        self.kernel.open_runs.discard(self)
        ended = RunEnded(run_id=self.run_id, status=status, error_type=error_type, seconds=self.observation.seconds)
        self.kernel.publisher.run_ended(self.observation, ended, unchecked=self.unchecked)
        if self.chat.has_unused_mask(self.prompt):
            self.kernel.blind_spots.warn_of_unused_mask()
