"""What a server remembers between requests: verdicts, ended runs and approvals."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from .events import TERMINAL, EventKey, RawEvent, activity_key, event_key, run_key
from .loopback import HttpReply, error
from .rules import ScriptedApproval

ACTIONS = {"pending": "require_approval", "approved": "allow", "rejected": "block"}


@dataclass
class _Approval:
    decision: ScriptedApproval
    polls: int = 0
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


class ServerState:
    """The fake server's state. Only the server's thread uses it, so it has no lock."""

    def __init__(self) -> None:
        self._verdicts: dict[EventKey, HttpReply] = {}
        self._ended: dict[EventKey, str] = {}
        self._approvals: dict[EventKey, _Approval] = {}

    def recall(self, event: RawEvent) -> HttpReply | None:
        """The verdict that `event` gets whatever the rules say, if there is one."""
        if run_key(event) in self._ended:
            return HttpReply({"verdict": "halt", "reason": self._ended[run_key(event)]})
        return self._verdicts.get(event_key(event))

    def store(self, event: RawEvent, reply: HttpReply, decision: ScriptedApproval) -> None:
        self._verdicts[event_key(event)] = reply
        if _verdict(reply) in ("require_approval", "request_approval"):
            self._approvals[activity_key(event)] = _Approval(decision)
        self.end_on_halt(event, reply)
        if event.get("event_type") in TERMINAL:
            self._ended.setdefault(run_key(event), "The run has ended.")

    def end_on_halt(self, event: RawEvent, reply: HttpReply) -> None:
        if _verdict(reply) in ("halt", "stop"):
            self._ended.setdefault(run_key(event), reply.body.get("reason") or "The run was halted.")

    def poll(self, ids: RawEvent) -> HttpReply:
        approval = self._approvals.get(activity_key(ids))
        if approval is None:
            return error(404, "No approval has these ids.")
        approval.polls += 1
        decision = approval.decision if approval.polls >= approval.decision.on_poll else ScriptedApproval()
        expiry = datetime.now(UTC) + timedelta(hours=-1 if decision.outcome == "expired" else 1)
        body = {
            "id": approval.id,
            "action": ACTIONS.get(decision.outcome, "require_approval"),
            "approval_expiration_time": expiry.isoformat().replace("+00:00", "Z"),
        }
        return HttpReply(body if decision.reason is None else {**body, "reason": decision.reason})


def _verdict(reply: HttpReply) -> str:
    body = reply.body if isinstance(reply.body, dict) else {}
    return str(body.get("verdict") or body.get("action")).lower().replace("-", "_")
