"""A call to a tool."""

from collections.abc import Mapping
from typing import Any

from ..errors import Blocked
from ..wire import events
from ..wire.events import Event
from ..wire.masking import masked_arguments, masked_output
from ..wire.values import Unjudgeable, to_json
from ..wire.verdicts import Verdict
from .activity import Activity
from .kernel import Kernel
from .shown import shown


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
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a tool's name must be text that is not empty, not {name!r}")
        if not isinstance(args, Mapping):
            raise TypeError(f"the arguments of {name!r} must be a mapping, not {type(args).__name__}")
        options = kernel.options
        self.tool_type = options.tool_type_map.get(name, tool_type)
        skipped = name in options.skip_tool_types or self.tool_type in options.skip_tool_types
        gated = options.send_tool_start_event and not skipped
        super().__init__(kernel, to_json(name), gated=gated, reports_end=options.send_tool_end_event)
        self.args = args
        self.result: Any = None
        # Set once a decorated function has been taken for this same call.
        self.claimed = False
        self._subagent_name = subagent_name
        self._judged: dict[str, Any] = {}

    def is_for(self, args: Mapping[str, Any]) -> bool:
        try:
            return bool(to_json(args) == to_json(self.args))
        except Unjudgeable:
            return False

    def shown(self, verdict: Verdict) -> Mapping[str, Any] | None:
        return shown(self._judged, verdict)

    def _start_event(self) -> Event:
        run = self.run
        self._judged = events.arguments_as_sent(self.args)
        activity_input = events.tool_input(self._judged, self.tool_type, self._subagent_name)
        return events.activity_started(run.origin, self.activity_id, self.name, activity_input)

    def _admit(self, verdict: Verdict) -> None:
        if events.arguments_as_sent(self.args) != self._judged:
            raise Blocked(self.name, "its arguments changed while it waited for its verdict; call it again")
        if verdict.redacted is not None:
            self.args = masked_arguments(self.args, self._judged, verdict.redacted)

    def _output_fields(self) -> Event:
        fields = {"activity_output": to_json(self.result)}
        # A rule about the result may read the arguments, and the server has kept only masked ones.
        if self.verdict is not None and self.verdict.metadata.get("repeat_args"):
            fields["metadata"] = {"args": self._judged}
        return fields

    def _mask_output(self, sent: Any, redacted: Any) -> None:
        self.result = masked_output(self.result, sent, redacted)
