"""A call to a tool."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ..errors import Blocked
from ..observe.events import Stage, Status, ToolEnded, ToolStarted
from ..protocol import factories
from ..protocol.additions import EventAdditions
from ..protocol.events import GovernanceEvent
from ..protocol.factories import Completion, arguments_as_sent
from ..protocol.redaction import masked_arguments, masked_output
from ..protocol.schemas import Schema, schema_as_sent
from ..protocol.values import JsonObject, Unjudgeable, Unseen, to_json
from ..protocol.verdicts import Verdict
from .activity import NewRun
from .approval import waiting_duplicate
from .endings import Abandoned, Superseded
from .gate import Gate
from .kernel import Kernel
from .pending_call import GateAgain, Paused, PendingCall, checked_edit, edited_arguments, same_arguments
from .redacted_view import redacted_input
from .reversible import ReversibleCall
from .state import new_id

if TYPE_CHECKING:
    from ..observe.spans import Span, Spans

Validate = Callable[[Mapping[str, Any]], object]


class ToolCall(ReversibleCall):
    """Run the tool with `args`, and set `result`. After the scope, `result` is what the caller may have."""

    is_tool = True

    def __init__(
        self,
        kernel: Kernel,
        new_run: NewRun,
        name: str,
        args: Mapping[str, Any],
        tool_type: str | None = None,
        subagent_name: str | None = None,
        key: str | None = None,
        validate: Validate | None = None,
        schema: Schema | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a tool's name must be text that is not empty, not {name!r}")
        if not isinstance(args, Mapping):
            raise TypeError(f"the arguments of {name!r} must be a mapping, not {type(args).__name__}")
        options = kernel.options
        self.tool_type = options.tool_type_map.get(name, tool_type)
        gated = options.gates_tool(name, tool_type)
        super().__init__(kernel, new_run, to_json(name), gated=gated, reports_end=options.send_tool_end_event)
        self.args = args
        self.result: Any = None
        # A runtime gated this call, and the `@governance.tool` function that it runs has used that verdict.
        self.claimed = False
        # Gives an edited argument its Python type, where no runtime does that.
        self.convert: Callable[[str, Any], object] | None = None
        # With this, an approval is used only at a second gate, which the call comes to once this has returned.
        self.before_second_gate: Callable[[], Awaitable[None]] | None = None
        self._subagent_name, self._key, self._validate, self._schema = subagent_name, key, validate, schema
        self._given: JsonObject | None = None
        self._judged: JsonObject = {}
        self._pending: PendingCall | None = None
        self._resumes: str | None = None
        self._edit: JsonObject | None = None

    @property
    def approved_as(self) -> str:
        """The id by which its approval is polled. An edited call has gone on under another."""
        return (self.verdict and self.verdict.additions.approval_id) or self._resumes or self.activity_id

    def is_for(self, args: Mapping[str, Any]) -> bool:
        try:
            return same_arguments(to_json(args), to_json(self.args))
        except Unjudgeable:
            return False

    def redacted_view(self, verdict: Verdict) -> Mapping[str, Any] | None:
        return redacted_input(self._judged, verdict)

    @property
    def _can_pause(self) -> bool:
        """Only a top-level tool can pause, and only at its start. Resuming anywhere else would repeat work."""
        top_level = self.inside is None and self.run.pausing.is_possible
        return top_level and self._key is not None and self.kernel.options.on_approval == "pause"

    async def _pass_gate(self) -> None:
        self.run.chat.has_tool_calls = True
        self.kernel.blind_spots.governed_tools.add(self.name)
        self._take_back_restored()
        if self.gated and self.run.pausing.calls:
            self._take_up_pending()
        if self.gated and self._pending is None and self._can_pause:
            await self._refuse_duplicate()
        while True:
            try:
                return await super()._pass_gate()
            except GateAgain as again:
                if self.before_second_gate is not None:
                    await self.before_second_gate()
                await self._supersede(again.edited)
            except Paused as paused:
                self._keep_pending(paused)
                raise

    async def _finish(self, error: BaseException | None) -> None:
        if isinstance(error, Paused) and not self.started:
            self.publish_end("paused", None)
        else:
            await super()._finish(error)

    def _gate(self, stage: Stage) -> Gate:
        gate = super()._gate(stage)
        if stage == "tool":
            gate.can_pause, gate.is_resumed = self._can_pause, self._pending is not None
            gate.is_top_level = self.inside is None and self.run.opened_by is None
        return gate

    async def _begin(self, event: GovernanceEvent) -> Future[Verdict]:
        if self._pending is None:
            return await super()._begin(event)
        # Its start was sent before the pause. The saved verdict goes through the gate, which polls for the answer.
        self.run.rows[self.activity_id] = self
        saved: Future[Verdict] = Future()
        saved.set_result(self._pending.verdict)
        return saved

    def _take_up_pending(self) -> None:
        run = self.run
        pending = run.pausing.calls.pop(self._key, None) if self._key is not None and self.inside is None else None
        if pending is None:
            return
        self.call_id = pending.call_id
        try:
            unchanged = pending.tool == self.name and same_arguments(pending.given, arguments_as_sent(self.args))
        except Unjudgeable:
            unchanged = False
        if not unchanged:
            run.rows[pending.activity_id].report(Abandoned("its arguments changed, so the request does not cover it"))
            return
        self._pending, self._given, self.activity_id = pending, pending.given, pending.activity_id
        self.args = edited_arguments(self.args, pending.given, pending.judged)

    async def _refuse_duplicate(self) -> None:
        try:
            duplicate = await waiting_duplicate(self.run, self.name, arguments_as_sent(self.args))
        except Unjudgeable:
            return  # the gate refuses it, and says why
        if duplicate is not None:
            # Only our engine is told, since another server would open a second request for the call.
            if self.run.wants.notes:
                event = self._start_event()
                event.additions.refused = duplicate
                await self._begin(event)
            raise Blocked(self.name, duplicate)

    def _keep_pending(self, paused: Paused) -> None:
        assert self._key is not None and self._given is not None and self.asked is not None
        if self._key in self.run.pausing.shared_ids:
            why = "it needs approval, and cannot be paused because another call in the same reply has the same id"
            raise Blocked(self.name, f"{why}; make this call by itself") from None
        about = (paused.approval_id, self.name, self._given, self._judged, self.asked.result())
        self.run.pausing.calls[self._key] = PendingCall(self.activity_id, self.call_id, *about)

    async def _supersede(self, edited: JsonObject | None) -> None:
        await self.run.commit(at_gate=True)
        self._require_unchanged()
        if edited is not None:
            try:
                args = checked_edit(self.args, self._judged, edited, self._validate, self._schema, self.convert)
            except Exception as fault:
                raise Blocked(self.name, f"the approver's edit does not suit the tool: {fault}") from None
            self.args, self._edit = args, edited
        closed = self.report(Superseded("it was approved, and goes on under a new id"))
        self._resumes, self._pending, self.activity_id = self.activity_id, None, new_id()
        self.closed, self.outcome, self.start = False, None, (closed,) if closed else ()

    def _start_event(self) -> GovernanceEvent:
        unseen = Unseen()
        self._judged = arguments_as_sent(self.args, unseen)
        if self._judged == self._edit:  # the yes is bound to the edit's own spelling, such as 2.0 for 2
            self._judged = self._edit
        self._given = self._judged if self._given is None else self._given
        waits = self.before_second_gate is not None
        additions = EventAdditions(gates_again="always" if self._can_pause or waits else "after_edit")
        additions.waits = waits or None
        additions.opaque, additions.classes = sorted(unseen.opaque) or None, unseen.digest()
        wants = self.run.wants if self.run.wants.notes else self.kernel.wants
        if self._schema is not None and (wants is None or wants.schemas):
            additions.schema = schema_as_sent(self._schema)
        if self._resumes is not None:
            additions.resumes, additions.call_id = self._resumes, self.call_id
        given = factories.tool_input(self._judged, self.tool_type, self._subagent_name)
        return factories.activity_started(self.run.identity, self.activity_id, self.name, given, additions)

    def _admit(self, verdict: Verdict) -> None:
        self._require_unchanged()
        self.kernel.warn_once(verdict.additions.warning)
        if verdict.redacted is not None:
            self.args = masked_arguments(self.args, self._judged, verdict.redacted)

    def _require_unchanged(self) -> None:
        with contextlib.suppress(Unjudgeable):
            if arguments_as_sent(self.args) == self._judged:
                return
        raise Blocked(self.name, "its arguments changed while it waited for its verdict; call it again")

    def _completion(self) -> Completion:
        # A rule about the result may read the arguments, and the server has kept only masked ones.
        repeats_args = self.verdict is not None and self.verdict.additions.repeat_args
        additions = EventAdditions(args=self._judged if repeats_args else None)
        return factories.tool_completion(self._result_to_judge(), additions)

    def _mask_output(self, sent: Any, verdict: Verdict) -> None:
        self.result = masked_output(self.result, sent, verdict.redacted)

    def _start_span(self, spans: "Spans", above: "Span", directly: bool) -> "Span":
        return spans.tool(self.name, self.call_id, above, directly)

    def _started_event(self, content: Mapping[str, Any] | None) -> ToolStarted:
        return ToolStarted(run_id=self.run.run_id, activity_id=self.activity_id, tool=self.name, args=content)

    def _ended_event(self, status: Status, error_type: str | None) -> ToolEnded:
        return ToolEnded(
            run_id=self.run.run_id,
            activity_id=self.activity_id,
            tool=self.name,
            status=status,
            error_type=error_type,
            seconds=self.observation.seconds,
            outcome=self.outcome if self.started else "not run",
        )
