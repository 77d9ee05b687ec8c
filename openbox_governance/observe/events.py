"""What a listener is told. No event holds a result, a reply or an error's message."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal

Status = Literal["completed", "failed", "cancelled", "terminated", "paused"]
Stage = Literal["prompt", "model", "tool", "output", "http", "db", "file", "process", "event"]
Effect = Literal["allow", "constrain", "require_approval", "block", "halt", "unanswered"]
ApprovalOutcome = Literal["approved", "rejected", "expired", "timed_out"]
# Masked, and read-only at every depth. None when no verdict says what may be shown.
Content = Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Event:
    run_id: str = ""
    time: float = field(default_factory=time.time)


@dataclass(frozen=True, kw_only=True)
class RunStarted(Event):
    agent_name: str
    parent_run_id: str | None
    resumed: bool


@dataclass(frozen=True, kw_only=True)
class RunEnded(Event):
    status: Status
    error_type: str | None
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ModelStarted(Event):
    activity_id: str
    model: str | None
    prompt: str | None


@dataclass(frozen=True, kw_only=True)
class ModelEnded(Event):
    activity_id: str
    model: str | None
    status: Status
    error_type: str | None
    seconds: float
    input_tokens: int | None
    output_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class ToolStarted(Event):
    activity_id: str
    tool: str
    args: Content


@dataclass(frozen=True, kw_only=True)
class ToolEnded(Event):
    activity_id: str
    tool: str
    status: Status
    error_type: str | None
    seconds: float
    outcome: str | None


@dataclass(frozen=True, kw_only=True)
class VerdictGiven(Event):
    activity_id: str | None
    stage: Stage
    tool: str | None
    verdict: Effect
    rule_id: str | None
    reason: str
    unchecked: bool
    seconds: float
    input: Content
    context: Content


@dataclass(frozen=True, kw_only=True)
class ApprovalRequested(Event):
    activity_id: str | None
    approval_id: str | None
    tool: str | None
    rule_id: str | None
    reason: str
    input: Content


@dataclass(frozen=True, kw_only=True)
class ApprovalDecided(Event):
    activity_id: str | None
    approval_id: str | None
    decision: ApprovalOutcome


@dataclass(frozen=True, kw_only=True)
class FileChanged(Event):
    activity_id: str
    operation: str
    path: str | None
    target: str | None = None
    entries: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StoreFailed(Event):
    error_type: str


@dataclass(frozen=True)
class Lagged(Event):
    """The reader fell behind, and `count` events were dropped at this point. It belongs to no run."""

    count: int


def frozen(value: Any) -> Any:
    """A copy of JSON data that one listener cannot change under another."""
    if isinstance(value, Mapping):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value
