"""The events that the kernel sends, built on the factories of `openbox_core`."""

import functools
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from openbox_core.contracts import events as core

from .additions import EventAdditions
from .events import MARKER, MODEL_CALL, Ending, GovernanceEvent, Usage
from .reading import event_of, read_event
from .urls import without_credentials
from .values import JsonObject, Unjudgeable, Unseen, clipped, to_json

CustomEvent = core.EventEnvelope | Mapping[str, Any]


@dataclass(frozen=True)
class RunIdentity:
    """What every event of one run says about where it comes from."""

    workflow_id: str
    run_id: str
    agent: str
    task_queue: str
    family_id: str  # the workflow at the top of the tree of sub-agents
    parent_workflow_id: str | None = None

    @functools.cached_property
    def blanks(self) -> tuple[JsonObject, JsonObject]:
        """A start and a completion to fill in, so that the factories run once a run and not for every call."""
        about: JsonObject = _ids(self) | {"activity_id": "-", "activity_type": "-"}
        return core.activity_started(**about).to_payload_dict(), core.activity_completed(**about).to_payload_dict()


@dataclass(slots=True)
class Completion:
    """What an activity reports beside its ending. `tool_completion` and `model_completion` fill it."""

    additions: EventAdditions = field(default_factory=EventAdditions)
    payload: JsonObject = field(default_factory=dict)

    @property
    def output(self) -> Any:
        """The output as it is sent, which a verdict's redaction mirrors."""
        return self.payload["activity_output"]


def run_started(identity: RunIdentity, parent_run_id: str | None, parent_activity_id: str | None) -> GovernanceEvent:
    parent = {"parent_workflow_id": identity.parent_workflow_id} if identity.parent_workflow_id else None
    additions = EventAdditions(parent_run_id=parent_run_id, parent_activity_id=parent_activity_id)
    if parent_run_id is not None:
        additions.other["parent_activity_id"] = None  # a sub-agent's start always has the key
    return event_of(core.workflow_started(**_ids(identity), extra=parent).to_payload_dict(), additions)


def prompt_received(identity: RunIdentity, prompt: str, *, in_tool: bool) -> GovernanceEvent:
    signal = core.signal_received(**_ids(identity), signal_name="user_prompt", extra={"signal_args": [prompt]})
    return event_of(signal.to_payload_dict(), EventAdditions(in_tool=in_tool))


def note(identity: RunIdentity, name: str, fields: Mapping[str, object]) -> GovernanceEvent:
    """A signal with no arguments, since arguments would replace the run's goal."""
    signal = core.signal_received(**_ids(identity), signal_name=name)
    return event_of(signal.to_payload_dict(), EventAdditions(note=to_json(fields)))


def with_arguments(start: GovernanceEvent, args: JsonObject) -> GovernanceEvent:
    """A copy of one of our tool calls' starts, with other arguments."""
    return start.with_content([args, *start.payload["activity_input"][1:]])


def activity_started(
    identity: RunIdentity, activity_id: str, name: str, given: list[JsonObject], additions: EventAdditions
) -> GovernanceEvent:
    about = {"activity_id": activity_id, "activity_type": name, "timestamp": _timestamp()}
    return event_of({**identity.blanks[0], **about, "activity_input": given}, additions)


def model_started(
    identity: RunIdentity, activity_id: str, sent: JsonObject, model: str | None, additions: EventAdditions
) -> GovernanceEvent:
    event = activity_started(identity, activity_id, MODEL_CALL, [sent], additions)
    if model:
        event.payload["llm_model"] = to_json(model)
    return event


def activity_completed(
    identity: RunIdentity, activity_id: str, name: str, ending: Ending, seconds: float, completion: Completion
) -> GovernanceEvent:
    about = {"activity_id": activity_id, "activity_type": name, "timestamp": _timestamp()}
    payload = {**identity.blanks[1], **about, **completion.payload, **_ended(ending, seconds)}
    return event_of(payload, completion.additions)


def run_ended(identity: RunIdentity, ending: Ending, seconds: float, additions: EventAdditions) -> GovernanceEvent:
    factory = core.workflow_completed if ending.status == "completed" else core.workflow_failed
    envelope = factory(**_ids(identity), extra=_ended(ending, seconds) | {"metadata": {}})
    return event_of(envelope.to_payload_dict(), additions)


def custom_event(identity: RunIdentity, event: CustomEvent) -> GovernanceEvent:
    """An application's own event, placed in this run."""
    fields = event.to_payload_dict() if isinstance(event, core.EventEnvelope) else event
    if not isinstance(fields, Mapping) or not isinstance(fields.get("metadata", {}), Mapping):
        raise Unjudgeable("an event, and its metadata, must be a mapping")
    ids = {name: value for name, value in _ids(identity).items() if value is not None}
    return read_event({"source": core.SOURCE_WORKFLOW_TELEMETRY} | to_json(fields) | ids)


def arguments_as_sent(args: Mapping[str, Any], unseen: Unseen | None = None) -> JsonObject:
    sent: JsonObject = to_json(args, unseen)
    if MARKER not in sent:
        return sent
    # The model wrote this key, and a server must not take it for our marker.
    alias = f"{MARKER}_argument"
    while alias in sent:
        alias += "_"
    return {alias if key == MARKER else key: value for key, value in sent.items()}


def tool_input(sent: JsonObject, tool_type: str | None, subagent_name: str | None) -> list[JsonObject]:
    return [sent, {MARKER: {"tool_type": tool_type, "subagent_name": subagent_name}}]


def model_input(prompt: str, history: list[Any]) -> JsonObject:
    return {"prompt": prompt, "history": history} if history else {"prompt": prompt}


def tool_completion(result: object, additions: EventAdditions) -> Completion:
    return Completion(additions, {"activity_output": to_json(result)})


def model_completion(model: str | None, usage: Usage, additions: EventAdditions) -> Completion:
    """It has only the usage, which is all that a call that was cut short reports."""
    given = {name: getattr(usage, name) for name in Usage.__slots__}
    figures = {name: value for name, value in given.items() if value is not None and math.isfinite(value)}
    return Completion(additions, to_json({"llm_model": model, **figures}))


def with_reply(completion: Completion, text: str, data: Sequence[Any]) -> Completion:
    """The protocol wants the model and its usage in the output as well."""
    usage = dict(completion.payload)
    output = to_json({"reply_text": text, "model": usage.pop("llm_model"), "usage": usage})
    if data:
        output["reply_data"] = to_json(data)
    return Completion(completion.additions, completion.payload | {"activity_output": output})


def _ended(ending: Ending, seconds: float) -> JsonObject:
    fields: JsonObject = {"status": ending.status, "duration_ms": round(seconds * 1000, 3)}
    if ending.error_type is not None:
        fields["error"] = {"type": ending.error_type, "message": to_json(clipped(without_credentials(ending.message)))}
    return fields


def _ids(identity: RunIdentity) -> JsonObject:
    return {
        "workflow_id": identity.workflow_id,
        "run_id": identity.run_id,
        "workflow_type": identity.agent,
        "task_queue": identity.task_queue,
        "multi_agent_session_id": identity.family_id if identity.parent_workflow_id else None,
        "timestamp": _timestamp(),
    }


def _timestamp() -> str:
    second, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_second_as_text(second)}.{milliseconds:03d}Z"


@functools.lru_cache(maxsize=1)
def _second_as_text(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
