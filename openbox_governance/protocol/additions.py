"""What our kernel and our engine tell each other beyond the OpenBox protocol.

On the wire it travels under `metadata`. A hosted server sends none of it, and the SDK works without it.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

from .declared import Declared
from .values import JsonObject

Outcome = Literal["not run", "may have partly run", "outcome unknown"]
# "partial": the call reports only some of its usage. "free": the provider does not bill such a request.
Billing = Literal["partial", "free"]
_FLAGS = (
    *("notes", "prompt", "history", "earlier_prompts", "earlier_results", "masked_errors", "schemas"),
    *("prompt_unread", "restores"),
)


@dataclass(slots=True, kw_only=True)
class Reading(Declared):
    """How the engine read an event that does not speak for itself. The record keeps it, so that a replay agrees."""

    kind: Literal["model", "reply", "tool_result"] | None = None
    # Which of "model" and "usage" a model call did not report.
    unknown: list[str] | None = None


@dataclass(slots=True, kw_only=True)
class EventAdditions(Declared):
    """What the kernel adds to an event."""

    # On any event: the values that `governance.context` bound.
    context: JsonObject | None = None
    # The SDK has refused the action itself, for this reason, and sends the event only to have it recorded.
    refused: str | None = None
    # Why the event lacks its input or output.
    clipped: str | None = None
    # The action, or one in the run, went ahead during an outage.
    unchecked: bool | None = None
    # Its gate got no verdict. It is sent again to be recorded, as `refused` or as `unchecked`.
    late: bool | None = None
    # The token under which its sender holds a run whose state the server keeps. It is not recorded.
    claim: str | None = None
    # Its sender allowed it under the policy with this digest, when `run.seconds` was this. The action has gone ahead.
    local_policy: str | None = None
    local_seconds: float | None = None
    # Its sender applies restored values and keeps them from the model. No other client is given any. Not recorded.
    restores: bool | None = None
    # Its run belongs to no process, as a coding agent's session does. See `engine/detached.py`.
    detached: bool | None = None
    # Its sender can refuse the action, but not change it. Or, for an output, can do neither.
    cannot: Literal["mask", "withhold"] | None = None
    # Set by the engine alone.
    read_as: Reading | None = None

    # Sent along for conditions to read, and not recorded again: the run's prompt, and a result's arguments.
    prompt: object = None
    args: object = None
    # The run has a prompt, which is not sent because the server said that no rule reads it.
    prompt_left_out: bool | None = None
    # Sent along with a gate, and not recorded: how long the kernel would wait for a person, and how often it polls.
    max_wait_ms: int | None = None
    poll_interval_ms: int | None = None
    # Sent along with a model call, and not recorded: the chat's earlier prompts, by whether a reply followed, and
    # its tool results from before the run.
    answered_prompts: list[str] | None = None
    unanswered_prompts: list[str] | None = None
    earlier_results: list[object] | None = None
    # How many of those, from the last, are the run's own, which the application may have changed behind their gates.
    own_results: int | None = None

    # On a run's events.
    parent_run_id: str | None = None
    parent_activity_id: str | None = None
    # The prompt came from inside a tool, so a model may have written it.
    in_tool: bool | None = None
    termination_reason: str | None = None
    continuations: int | None = None
    note: JsonObject | None = None

    # On a tool call: when the kernel will send it through the gate a second time, once it is approved.
    gates_again: Literal["always", "after_edit"] | None = None
    # With "always": the run does not pause, and the call waits in its process. Not recorded.
    waits: bool | None = None
    # At that second gate: the activity that was approved, and the call's id, which stays the same.
    resumes: str | None = None
    call_id: str | None = None
    # The types of the arguments that JSON cannot show in full, and a digest of the arguments' classes.
    opaque: list[str] | None = None
    classes: str | None = None
    # The spans of all that a call is about to do, from a sender that cannot watch it run. They share its verdict.
    work: list[JsonObject] | None = None
    # Its sender can put a question to the person at the agent. Not recorded.
    can_ask_user: bool | None = None
    # Sent along with a tool call, and not recorded: the JSON Schema that an approver's edit must meet.
    schema: JsonObject | None = None

    # On a model call: it screens the prompt before the model is known, or takes the place of such a pre-screen.
    prescreen: bool | None = None
    replaces: str | None = None
    billing: Billing | None = None

    # On a completion.
    outcome: Outcome | None = None
    # On work inside an activity: it is a model call's own traffic, which is not judged.
    recorded_only: bool | None = None
    # It stands for this many repeats, which have run under the verdict of the span with the id `repeat_of`.
    repeats: int | None = None
    repeat_of: str | None = None


@dataclass(frozen=True, slots=True)
class Wants:
    """What the policy needs from the kernel. On the wire it is a list of names."""

    # Events that the protocol has no type for, such as a pause. Only our engine asks for them.
    notes: bool = False
    # The run's prompt with each gated event.
    prompt: bool = False
    # No rule reads it, so a client that can send a gate again at `needs_prompt` may leave it out.
    prompt_unread: bool = False
    # A model call's earlier turns, to mask them.
    history: bool = False
    # With a model call, the earlier prompts for rules to judge, and the earlier tool results to mask.
    earlier_prompts: bool = False
    earlier_results: bool = False
    # A refusal must not name a path or a URL before the verdict has masked it.
    masked_errors: bool = False
    # Some masks can be reversed, so a verdict may hold real values that the model must not see.
    restores: bool = False
    # A tool call may be asked about, and so edited.
    schemas: bool = False
    # The kinds of work inside tools that rules judge, such as "db".
    operations: tuple[str, ...] = ()

    @classmethod
    def from_wire(cls, names: list[object]) -> Self:
        kinds = (name.removesuffix("_events") for name in map(str, names) if name.endswith("_events"))
        return cls(**{flag: flag in names for flag in _FLAGS}, operations=tuple(kinds))

    def to_wire(self) -> list[str]:
        flags = [name for name in _FLAGS if getattr(self, name)]
        return flags + [f"{kind}_events" for kind in self.operations]


@dataclass(slots=True, kw_only=True)
class VerdictAdditions(Declared):
    """What our engine adds to a verdict."""

    wants: Wants | None = None
    approval_id: str | None = None
    # The engine knows detached runs. An older one would pass over a call's `work`.
    detached: bool | None = None
    # The call is allowed only if the person at the agent says yes.
    ask_user: bool | None = None
    # Why an output that could not be withheld should have been masked or refused.
    unscreened: str | None = None
    # The event was neither judged nor recorded, and must be sent again with the prompt that it left out.
    needs_prompt: bool | None = None
    # With the halt for a run that has ended: the record holds this event all the same.
    on_record: bool | None = None
    # On a local verdict that has just been recorded: whether the server would have given another.
    disputed: bool | None = None
    # For the application's author, on a model call or a tool call. It holds no content.
    warning: str | None = None
    # The real value of each placeholder that this verdict handed out or was shown. It is never recorded or logged.
    issued: JsonObject | None = field(default=None, repr=False)

    # The activity's completion is a gate too. With `usage_only` its text is not judged, so a stream may flow.
    await_completion: bool | None = None
    usage_only: bool | None = None
    # A rule about the result reads the arguments, so the completion must carry them.
    repeat_args: bool | None = None

    # On work inside a tool: the call may repeat it for a while without asking.
    reusable: bool | None = None

    # On a model call: the policy counts its tokens.
    needs_usage: bool | None = None
    # This pre-screen named no model, so it cannot stand in for the first call.
    model_unjudged: bool | None = None
    # The earlier prompts that the model may not see, and all the earlier results if any of them needs a mask.
    withheld: list[str] | None = None
    masked_results: list[object] | None = None

    # The input and the context as the record keeps them, which is what listeners and spans may show.
    recorded: object = None
    recorded_context: JsonObject | None = None

    @property
    def has_recorded(self) -> bool:
        """Whether the verdict says what may be shown. A null says that nothing may."""
        return self.recorded is not None or "recorded" in self.other
