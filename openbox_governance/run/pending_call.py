"""A tool call that waits for its approval while the run is paused."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..blocking import settled
from ..protocol.verdicts import Verdict

if TYPE_CHECKING:
    from .state import RunState


class Paused(Exception):
    """The call waits for a person. Its adapter turns this into the runtime's own interrupt, then pauses the run."""

    def __init__(self, approval_id: str, reason: str) -> None:
        super().__init__(approval_id, reason)
        self.approval_id = approval_id
        self.reason = reason


class GateAgain(Exception):
    """The call is approved, and the server wants to judge it once more under a new id before it runs."""

    def __init__(self, edited: dict[str, Any] | None) -> None:
        self.edited = edited


@dataclass(frozen=True, slots=True)
class PendingCall:
    """`given` is what the runtime asked for. `judged` is what awaits approval, which an edit may have changed."""

    activity_id: str
    call_id: str
    approval_id: str
    tool: str
    given: dict[str, Any]
    judged: dict[str, Any]
    verdict: Verdict

    def saved(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "PendingCall":
        return dataclasses.replace(cls(**saved), verdict=Verdict(**saved["verdict"]))


def same_arguments(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """As text, because Python holds 1, 1.0 and True to be equal."""
    return _as_text(one) == _as_text(other)


def edited_arguments(args: Mapping[str, Any], before: dict[str, Any], after: dict[str, Any]) -> Mapping[str, Any]:
    """An argument that the approver left alone keeps its Python type."""
    if same_arguments(before, after):
        return args
    untouched = {name for name in after.keys() & before.keys() if same_arguments({"": before[name]}, {"": after[name]})}
    return {name: args[name] if name in untouched and name in args else value for name, value in after.items()}


def chat_marks(run: "RunState", keys: list[str], tool: str, args: dict[str, Any]) -> list[str]:
    """Names for this call within its chat: by session, or else by the runtime's id for a call in the history."""
    session = run.current_context().get("session_id")
    chats = [f"call {key}" for key in keys] if session is None else [f"session {session}"]
    return [json.dumps([chat, tool, _as_text(args)]) for chat in chats]


async def waiting_duplicate(run: "RunState", tool: str, args: dict[str, Any]) -> str | None:
    """Why this call is refused, if a paused turn of the same chat still means to make the very same one."""
    marks = chat_marks(run, run.unanswered, tool, args)
    for workflow_id, run_id, approval_id in run.kernel.checkpoints.holding(marks) if marks else ():
        if run_id == run.run_id:
            continue
        asked = run.kernel.outbox.poll(workflow_id, run_id, approval_id)
        await settled(asked)
        if asked.exception() is not None or asked.result().state in ("pending", "approved"):
            return (
                f"the identical call already waits as request {approval_id} of run {run_id}; resume or cancel that run"
            )
    return None


def _as_text(args: dict[str, Any]) -> str:
    return json.dumps(args, sort_keys=True)
