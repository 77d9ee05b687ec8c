"""The events of the OpenBox protocol, built with the factories of `openbox_core`."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from openbox_core.contracts import events as core

from .urls import without_credentials
from .values import Unjudgeable, Unseen, clipped, to_json

MODEL_CALL = "llm_call"
MARKER = "__openbox"

Event = dict[str, Any]
Status = Literal["completed", "failed", "cancelled", "terminated"]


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
    def blanks(self) -> tuple[Event, Event]:
        """A start and a completion to fill in, so that the factories run once a run and not for every call."""
        about: dict[str, Any] = _ids(self) | {"activity_id": "-", "activity_type": "-"}
        return core.activity_started(**about).to_payload_dict(), core.activity_completed(**about).to_payload_dict()


@dataclass(frozen=True, slots=True)
class Ending:
    """How an activity or a run ended."""

    status: Status
    error_type: str | None = None
    message: str = ""

    def fields(self) -> Event:
        if self.error_type is None:
            return {"status": self.status}
        error = {"type": self.error_type, "message": to_json(clipped(without_credentials(self.message)))}
        return {"status": self.status, "error": error}


def run_started(identity: RunIdentity) -> Event:
    parent = {"parent_workflow_id": identity.parent_workflow_id} if identity.parent_workflow_id else None
    return core.workflow_started(**_ids(identity), extra=parent).to_payload_dict()


def prompt_received(identity: RunIdentity, prompt: str) -> Event:
    extra = {"signal_args": [prompt]}
    return core.signal_received(**_ids(identity), signal_name="user_prompt", extra=extra).to_payload_dict()


def note(identity: RunIdentity, name: str, fields: Mapping[str, Any]) -> Event:
    """A signal with no arguments, since arguments would replace the run's goal."""
    extra = {"metadata": {"note": to_json(fields)}}
    return core.signal_received(**_ids(identity), signal_name=name, extra=extra).to_payload_dict()


def activity_started(identity: RunIdentity, activity_id: str, name: str, activity_input: list[Any]) -> Event:
    about = {"activity_id": activity_id, "activity_type": name, "timestamp": _timestamp()}
    return {**identity.blanks[0], **about, "activity_input": activity_input}


def activity_completed(identity: RunIdentity, activity_id: str, name: str, fields: Event) -> Event:
    return {
        **identity.blanks[1],
        "activity_id": activity_id,
        "activity_type": name,
        "timestamp": _timestamp(),
        **fields,
    }


def run_ended(identity: RunIdentity, ending: Ending, fields: Event) -> Event:
    factory: Any = core.workflow_completed if ending.status == "completed" else core.workflow_failed
    event: Event = factory(**_ids(identity), extra=ending.fields() | fields).to_payload_dict()
    return event


def under(identity: RunIdentity, event: core.EventEnvelope | Mapping[str, Any]) -> Event:
    """An adapter's own event, placed in this run."""
    fields = event.to_payload_dict() if isinstance(event, core.EventEnvelope) else event
    if not isinstance(fields, Mapping) or not isinstance(fields.get("metadata", {}), Mapping):
        raise Unjudgeable("an event, and its metadata, must be a mapping")
    ids = {name: value for name, value in _ids(identity).items() if value is not None}
    placed: Event = {"source": core.SOURCE_WORKFLOW_TELEMETRY} | to_json(fields) | ids
    return placed


def arguments_as_sent(args: Mapping[str, Any], unseen: Unseen | None = None) -> dict[str, Any]:
    sent: dict[str, Any] = to_json(args, unseen)
    if MARKER not in sent:
        return sent
    # The model wrote this key, and a server must not take it for our marker.
    alias = f"{MARKER}_argument"
    while alias in sent:
        alias += "_"
    return {alias if key == MARKER else key: value for key, value in sent.items()}


def tool_input(sent: dict[str, Any], tool_type: str | None, subagent_name: str | None) -> list[Any]:
    return [sent, {MARKER: {"tool_type": tool_type, "subagent_name": subagent_name}}]


def has_marker(activity_input: Any) -> bool:
    """Whether it ends as `tool_input` makes it."""
    last = activity_input[-1] if isinstance(activity_input, list) and len(activity_input) > 1 else None
    return isinstance(last, dict) and last.keys() == {MARKER}


def _ids(identity: RunIdentity) -> dict[str, Any]:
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
