"""The embedded policy server: the interface of `openbox_core`'s `EvaluationClient`, without HTTP."""

import secrets
from datetime import UTC, datetime
from typing import Any

from openbox_core.contracts.results import ApprovalResult, EvaluationResult

from ..policy import Action, Decision, Policy
from ..policy.rules import VERDICTS
from ..store import Database, approvals, records, runs
from ..store.clock import now
from ..store.database import Transaction
from .operations import views_of

_ALLOW = Decision("allow", None, "")
_APPROVAL_LIFE = 24 * 3600 * 10**6
_POLLED = {"pending": "require_approval", "approved": "allow", "rejected": "block"}


class Engine:
    def __init__(self, policy: Policy, store: Database) -> None:
        self.policy = policy
        self.store = store

    async def aevaluate(self, payload: dict[str, Any]) -> EvaluationResult:
        asked: dict[str, str] = {}
        with self.store.write() as tx:
            decision = self._judge(tx, payload, asked)
        metadata = {"rule_id": decision.rule_id, "wants": ["prompt", "notes"], **asked}
        return EvaluationResult.from_dict(
            {"verdict": decision.verdict, "reason": decision.reason, "metadata": metadata}
        )

    async def apoll_approval(self, workflow_id: str, run_id: str, activity_id: str) -> ApprovalResult | None:
        with self.store.read() as tx:
            found = approvals.of_activity(tx, run_id, activity_id)
        if found is None:
            return None
        expiry = datetime.fromtimestamp(found.expires_at / 1e6, UTC).isoformat()
        reply = {"action": _POLLED[found.state], "reason": found.note, "approval_expiration_time": expiry}
        return ApprovalResult.from_dict({"id": found.id, **reply})

    async def avalidate_api_key(self) -> bool:
        return True

    async def aclose(self) -> None:
        self.store.close()

    def _judge(self, tx: Transaction, event: dict[str, Any], asked: dict[str, str]) -> Decision:
        run_id, kind, name = event["run_id"], event["event_type"], event.get("activity_type")
        metadata = event.get("metadata", {})
        run = runs.find(tx, run_id)
        if run is None:
            run = runs.Run(run_id, event["workflow_id"], metadata.get("parent_run_id"), event["workflow_type"])
            runs.add(tx, run)
        sent = event.get("activity_input") or [{}]
        decision = _ALLOW
        if run.halted is not None:
            decision = Decision("halt", None, run.halted)
        elif kind == "ActivityStarted":
            values = {"tool": name, "agent": run.agent, "prompt": metadata.get("prompt", "")}
            values["context"] = metadata.get("context", {})
            judged: list[tuple[str, dict[str, Any]]] = []
            if event.get("hook_trigger") and not metadata.get("recorded_only"):
                judged = [seen for span in event["spans"] if span["stage"] == "started" for seen in views_of(span)]
                sent = [judged[0][1] if judged else {}]
            elif not event.get("hook_trigger") and (name != "llm_call" or len(sent) > 1):
                judged = [("tool", sent[0])]
            for what, seen in judged:
                one = self.policy.decide(Action(what, name, values | {"args" if what == "tool" else what: seen}))
                decision = max(one, decision, key=lambda made: VERDICTS.index(made.verdict))
            if decision.verdict == "halt":
                runs.halt(tx, run_id, decision.reason)
            elif decision.verdict == "require_approval":
                asked["approval_id"] = secrets.token_hex(8)
                about = (run_id, event["activity_id"], str(name), sent[0], decision.rule_id, decision.reason)
                approvals.add(
                    tx,
                    approvals.Approval(asked["approval_id"], *about, "pending", None, now() + _APPROVAL_LIFE),
                )
        if kind in ("WorkflowCompleted", "WorkflowFailed"):
            runs.end(tx, run_id, event["status"])
            approvals.drop_of_run(tx, run_id)
        body = event | {"reason": decision.reason}
        records.append(
            tx,
            records.Record(run_id, event.get("activity_id"), kind, name, decision.verdict, decision.rule_id, body),
        )
        return decision
