"""The policy server: the interface of `openbox_core`'s `EvaluationClient`, without HTTP."""

import logging
from collections.abc import Sequence
from typing import Any

from openbox_core.contracts.results import ApprovalResult, EvaluationResult, Verdict

from ..policy import Decision, Policy, Unscannable
from ..policy.budgets import NO_USAGE
from ..store import Store, Transaction, approvals, leases, records, runs
from ..store.database import again_after_deadlock
from . import asking, redaction, repeats, tool_filter
from .arrivals import read_arrival
from .evaluation import Evaluation
from .facts import RunFacts
from .incoming import Incoming
from .openings import NotYours, find_or_add_run
from .policies import LivePolicy
from .replies import protocol_fields, verdict_reply

log = logging.getLogger("openbox_governance")

_VERDICTS = {verdict.value: verdict for verdict in Verdict}
_ENDED = {"verdict": "halt", "reason": "This run has already ended.", "metadata": {}}

# The event for the record, the redaction for its receiver, and a refusal if it could not be scanned.
_Scanned = tuple[dict[str, Any], Any, Decision | None]


class Engine:
    def __init__(self, policy: LivePolicy, store: Store) -> None:
        self.store = store
        self._policy = policy
        self._kept: Policy | None = None
        self._warned: set[str] = set()

    @property
    def policy(self) -> Policy:
        """The policy in force. Its text is in the store before anything is judged by it."""
        policy = self._policy.current()
        if policy is not self._kept:
            with self.store.write() as tx:
                records.keep_policy(tx, policy.digest, policy.text)
            self._kept = policy
        return policy

    async def aevaluate(self, payload: dict[str, Any]) -> EvaluationResult:
        reply = self.evaluate(payload)
        return EvaluationResult(_VERDICTS[reply["verdict"]], reply["reason"], raw=reply)

    async def apoll_approval(self, workflow_id: str, run_id: str, activity_id: str) -> ApprovalResult | None:
        reply = self.poll(run_id, activity_id)
        return None if reply is None else ApprovalResult.from_dict(reply)

    async def avalidate_api_key(self) -> bool:
        return True

    async def aclose(self) -> None:
        self.store.close()

    def evaluate(self, event: dict[str, Any], owner: str = "") -> dict[str, Any]:
        """The verdict. It is returned only after the event's record has been committed."""
        return self.evaluate_all([(event, owner)])[0]

    @again_after_deadlock
    def evaluate_all(self, events: Sequence[tuple[dict[str, Any], str]]) -> list[dict[str, Any]]:
        """Each event with its owner, judged in order and committed together. If one raises, none is kept."""
        policy, ready, replies = self.policy, [], []
        durable = had_secrets = False
        for event, owner in events:
            incoming = read_arrival(self.store, event)
            ready.append((incoming, _scan(policy, incoming), owner))
            # Using an approval up must survive a power cut, or the call could run twice.
            durable |= "resumes" in incoming.metadata
        with self.store.write(durable=durable) as tx:
            for incoming, scanned, owner in ready:
                had_secrets |= incoming.kind == "run_ended" and bool(approvals.of_run(tx, incoming.run_id))
                # Only a client across a network retries.
                sent = repeats.fingerprint(self.store, incoming) if owner else None
                reply = self._answer(tx, policy, incoming, scanned, owner, sent)
                replies.append(reply | protocol_fields(reply, f"{owner} {incoming.key} {sent}") if owner else reply)
        if had_secrets:
            self.store.forget()
        return replies

    @again_after_deadlock
    def poll(self, run_id: str, activity_id: str, owner: str = "") -> dict[str, Any] | None:
        policy = self.policy
        with self.store.write(durable=True) as tx:
            run = runs.find_locked(tx, run_id)
            if run is not None and run.owner != owner:
                raise NotYours("this run belongs to another key")
            return None if run is None else asking.answer_poll(self.store, tx, policy, run, activity_id)

    def refused_tools(self, names: list[str], session_id: Any, can_ask: bool) -> set[str]:
        return tool_filter.refused_tools(self.policy, self.store, names, session_id, can_ask)

    def _answer(
        self, tx: Transaction, policy: Policy, incoming: Incoming, scanned: _Scanned, owner: str, sent: str | None
    ) -> dict[str, Any]:
        holder = None if owner else leases.this_process()
        run = find_or_add_run(tx, policy, incoming, owner, holder)
        before = repeats.earlier(tx, incoming, sent)
        if run.ended_at is not None and not (before and incoming.kind == "run_ended"):
            return dict(_ENDED)
        if incoming.kind == "note" and incoming.name == "resumed":
            runs.change(tx, run, holder=holder)
        family = RunFacts(self.store, tx, run, incoming.context)
        recorded, redacted, unscanned = scanned
        evaluation = Evaluation(policy, family, incoming)
        if before is not None:
            reply = verdict_reply(evaluation, family.halted() or repeats.decision_in(before), recorded, redacted)
            if reply["verdict"] == "require_approval":
                reply["metadata"]["approval_id"] = before.body["approval_id"]
            return reply
        extra = evaluation.take_facts() | ({"sent": sent} if sent else {})
        if incoming.kind in ("tool_result", "reply") and _ended_unused(incoming):
            asking.withdraw(family, incoming.activity_id)
        elif incoming.kind == "note" and incoming.name == "withdrawn":
            asking.withdraw(family, incoming.note.get("approval_id"))
        decision: Decision = family.halted() or unscanned or evaluation.decide()
        decision = asking.with_approvals(evaluation, decision, extra)
        reply = verdict_reply(evaluation, decision, recorded, redacted)
        if decision.verdict == "allow":
            evaluation.admit(decision)
        elif decision.verdict == "halt":
            family.halt(decision.rule_id, decision.reason)
        elif decision.verdict == "require_approval":
            reply["metadata"]["approval_id"] = extra["approval_id"]
        if "clipped" in incoming.metadata:
            why = redaction.mask(policy, redaction.storable(str(incoming.metadata["clipped"])))
            extra["reason"] = f"Its content was clipped from the record: {why}."
        if incoming.other_client:
            extra |= self._doubts_about_client(evaluation, reply, owner)
        evaluation.record(recorded, decision, extra)
        return reply

    def _doubts_about_client(self, evaluation: Evaluation, reply: dict[str, Any], owner: str) -> dict[str, Any]:
        """Another SDK shows none of our warnings, and may ignore a mask. Returns what to add to the record."""
        if evaluation.policy.needs_usage and evaluation.incoming.lacks("usage") and owner not in self._warned:
            self._warned.add(owner)
            log.warning("From %s: %s", owner, NO_USAGE)
        return {"mask_unconfirmed": True} if "guardrails_result" in reply else {}


def _scan(policy: Policy, incoming: Incoming) -> _Scanned:
    """Outside the transaction, so that a long scan keeps no other writer waiting."""
    try:
        return redaction.for_record(policy, incoming), redaction.for_receiver(policy, incoming), None
    except Unscannable as fault:
        refusal = Decision("block", "redact", f"It cannot be scanned for redaction: {fault}.")
        return redaction.without_content(incoming, str(fault)), None, refusal


def _ended_unused(completion: Incoming) -> bool:
    """A superseded row's approval is still needed, by the gate that follows."""
    error = completion.event.get("error")
    superseded = isinstance(error, dict) and error.get("type") == "Superseded"
    return completion.event.get("status") not in (None, "completed") and not superseded
