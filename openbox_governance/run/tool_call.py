"""A call to a tool."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from ..errors import Blocked
from ..observe.events import Stage
from ..protocol import events
from ..protocol.events import Event
from ..protocol.redaction import masked_arguments, masked_output
from ..protocol.values import Unjudgeable, Unseen, to_json
from ..protocol.verdicts import Verdict
from .activity import Activity
from .completion import report
from .kernel import Kernel
from .pending_call import GateAgain, Paused, PendingCall, edited_arguments, same_arguments, waiting_duplicate
from .redacted_view import shown
from .scope import Abandoned, Superseded
from .state import new_id
from .watch import Gate

Validate = Callable[[Mapping[str, Any]], object]


class ToolCall(Activity):
    """Run the tool with `args`, and set `result`. After the scope, `result` is what the caller may have."""

    is_tool = True

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        args: Mapping[str, Any],
        tool_type: str | None = None,
        subagent_name: str | None = None,
        key: str | None = None,
        validate: Validate | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a tool's name must be text that is not empty, not {name!r}")
        if not isinstance(args, Mapping):
            raise TypeError(f"the arguments of {name!r} must be a mapping, not {type(args).__name__}")
        options = kernel.options
        self.tool_type = options.tool_type_map.get(name, tool_type)
        gated = options.gates_tool(name, tool_type)
        super().__init__(kernel, to_json(name), gated=gated, reports_end=options.send_tool_end_event)
        self.args = args
        self.result: Any = None
        # Set once a decorated function has been taken for this same call.
        self.claimed = False
        self._subagent_name, self._key, self._validate = subagent_name, key, validate
        self._given: dict[str, Any] | None = None
        self._judged: dict[str, Any] = {}
        self._held: PendingCall | None = None
        self._resumes: str | None = None

    def is_for(self, args: Mapping[str, Any]) -> bool:
        try:
            return same_arguments(to_json(args), to_json(self.args))
        except Unjudgeable:
            return False

    def shown(self, verdict: Verdict) -> Mapping[str, Any] | None:
        return shown(self._judged, verdict)

    @property
    def _can_pause(self) -> bool:
        """Resuming anywhere but at the start of a top-level tool would repeat work."""
        top_level = self.inside is None and self.run.can_pause
        return top_level and self._key is not None and self.kernel.options.on_approval == "pause"

    async def _pass_gate(self) -> None:
        if self.gated and self.run.held:
            self._take_up_held()
        if self.gated and self._held is None and self._can_pause:
            await self._refuse_twin()
        while True:
            try:
                return await super()._pass_gate()
            except GateAgain as again:
                self._supersede(again.edited)
            except Paused as paused:
                self._hold(paused)
                raise

    async def _finish(self, error: BaseException | None) -> None:
        if isinstance(error, Paused) and not self.started:
            self.kernel.watcher.activity_ended(self, "paused")
        else:
            await super()._finish(error)

    def _gate(self, stage: Stage) -> Gate:
        gate = super()._gate(stage)
        if stage == "tool":
            gate.can_pause, gate.is_resumed = self._can_pause, self._held is not None
        return gate

    def _begin(self, event: Event) -> Future[Verdict]:
        if self._held is None:
            return super()._begin(event)
        # It was asked before the pause. The same verdict goes through the same gate, which polls.
        self.run.rows[self.activity_id] = self
        saved: Future[Verdict] = Future()
        saved.set_result(self._held.verdict)
        return saved

    def _take_up_held(self) -> None:
        run = self.run
        held = run.held.pop(self._key, None) if self._key is not None and self.inside is None else None
        if held is None:
            return
        self.call_id = held.call_id
        try:
            unchanged = held.tool == self.name and same_arguments(held.given, events.arguments_as_sent(self.args))
        except Unjudgeable:
            unchanged = False
        if not unchanged:
            report(run.rows[held.activity_id], Abandoned("its arguments changed, so the request does not cover it"))
            return
        self._held, self._given, self.activity_id = held, held.given, held.activity_id
        self.args = edited_arguments(self.args, held.given, held.judged)

    async def _refuse_twin(self) -> None:
        try:
            twin = await waiting_duplicate(self.run, self.name, events.arguments_as_sent(self.args))
        except Unjudgeable:
            return  # the gate refuses it, and says why
        if twin is not None:
            # Another server would open a second request for it.
            if "notes" in self.run.wanted:
                event = self._start_event()
                event["metadata"]["refused"] = twin
                self._begin(event)
            raise Blocked(self.name, twin)

    def _hold(self, paused: Paused) -> None:
        assert self._key is not None and self._given is not None and self.asked is not None
        about = (paused.approval_id, self.name, self._given, self._judged, self.asked.result())
        self.run.held[self._key] = PendingCall(self.activity_id, self.call_id, *about)

    def _supersede(self, edited: dict[str, Any] | None) -> None:
        self._require_unchanged()
        if edited is not None:
            args = edited_arguments(self.args, self._judged, edited)
            try:
                if self._validate is not None:
                    self._validate(args)
            except Exception as fault:
                raise Blocked(self.name, f"the approver's edit does not suit the tool: {fault}") from None
            self.args = args
        self.run.commit()
        closed = report(self, Superseded("it was approved, and goes on under a new id"))
        self._resumes, self._held, self.activity_id = self.activity_id, None, new_id()
        self.closed, self.outcome, self.start = False, None, (closed,) if closed else ()

    def _start_event(self) -> Event:
        unseen = Unseen()
        self._judged = events.arguments_as_sent(self.args, unseen)
        self._given = self._judged if self._given is None else self._given
        activity_input = events.tool_input(self._judged, self.tool_type, self._subagent_name)
        event = events.activity_started(self.run.identity, self.activity_id, self.name, activity_input)
        event["metadata"] = {"gates_again": "always" if self._can_pause else "after_edit"}
        if unseen.opaque:
            event["metadata"]["opaque"] = sorted(unseen.opaque)
        if unseen.classes:
            event["metadata"]["classes"] = unseen.digest()
        if self._resumes is not None:
            event["metadata"] |= {"resumes": self._resumes, "call_id": self.call_id}
        return event

    def _admit(self, verdict: Verdict) -> None:
        self._require_unchanged()
        if verdict.redacted is not None:
            self.args = masked_arguments(self.args, self._judged, verdict.redacted)

    def _require_unchanged(self) -> None:
        try:
            unchanged = events.arguments_as_sent(self.args) == self._judged
        except Unjudgeable:
            unchanged = False
        if not unchanged:
            raise Blocked(self.name, "its arguments changed while it waited for its verdict; call it again")

    def _output_fields(self) -> Event:
        fields = {"activity_output": to_json(self.result)}
        # A rule about the result may read the arguments, and the server has kept only masked ones.
        if self.verdict is not None and self.verdict.metadata.get("repeat_args"):
            fields["metadata"] = {"args": self._judged}
        return fields

    def _mask_output(self, sent: Any, redacted: Any) -> None:
        self.result = masked_output(self.result, sent, redacted)
