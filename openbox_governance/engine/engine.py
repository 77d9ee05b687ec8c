"""The policy engine. It takes typed events and gives typed verdicts, in an agent's process or behind the server."""

import contextlib
import hashlib
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..deadlines import WouldWait
from ..policy import Decision, Policy
from ..policy.budgets import NO_USAGE
from ..policy.conditions import with_long_conditions_outside
from ..protocol.checkpoints import TAKEN_OVER
from ..protocol.detached import ends_turn
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.repeats import repeats_in
from ..protocol.verdicts import Verdict
from ..store import Store, Transaction, approvals, leases, runs
from ..store.database import StoreError, again_after_deadlock
from . import approval_gate, detached, lent_prompts, local_verdicts, redaction, repeats
from .actions import ALLOW
from .arrivals import decision_in, earlier_attempt, expected
from .checkpoints import honour_claim
from .evaluation import Evaluation
from .facts import RunFacts
from .freezes import over_rules
from .late_events import decide_late, note_if_overtaken
from .policies import LivePolicy
from .policy_set import PolicySet
from .preparing import Arrival, keep_values, prepare, with_current_values
from .runs import NotYours, answer_heartbeat, find_or_add_run, is_heartbeat
from .tool_filter import ToolFilter
from .vault import drop_expired
from .verdicts import run_has_ended, verdict_of, wants_of
from .withdrawals import withdraw_unawaited

log = logging.getLogger("openbox_governance")

_NAMESPACE = uuid.NAMESPACE_URL.bytes


class Engine:
    """An `owner` is the key that an event came in with, or "" when the engine is embedded."""

    def __init__(
        self,
        policy: LivePolicy,
        store: Store,
        policy_for: Mapping[str, LivePolicy] | None = None,
        *,
        embedded_as: str | None = None,
    ) -> None:
        """`policy_for` has, by key name, the files that agents have on top of `policy`."""
        self.store, self._embedded_as = store, embedded_as
        self._policy = policy
        self.policies = PolicySet(store, policy, policy_for or {})
        self._warned: set[str] = set()
        self._digests: set[str] = set()

    @property
    def policy(self) -> Policy:
        """The policy in force for an embedded caller."""
        return self.policy_of("")

    def policy_of(self, owner: str) -> Policy:
        """The policy in force for this owner's runs. Call it outside a transaction, since it may write to the store."""
        policy = self.policies.of(owner)
        self._digests.add(policy.digest)
        return policy

    def own_policy_after(self, owner: str, digest: str | None) -> Policy | None:
        """The embedded policy, if this digest names it or a version before it. Other programs may share the store."""
        policy = self.policy
        return policy if not owner and digest in self._digests else None

    def evaluate(self, event: GovernanceEvent, owner: str = "", *, is_retry: bool = False) -> Verdict:
        """The verdict. It is returned only after the event's record has been committed.

        An embedded caller says `is_retry` when an earlier attempt failed, since a failed commit may have been kept.
        """
        return self.evaluate_all([(event, owner)], is_retry=is_retry)[0]

    @again_after_deadlock
    def evaluate_all(self, events: Sequence[tuple[GovernanceEvent, str]], *, is_retry: bool = False) -> list[Verdict]:
        """Each event with its owner, judged in order and committed together. If one raises, none is kept."""
        policies = {owner: self.policy_of(owner) for owner in {owner for _, owner in events}}
        arrivals = [prepare(self.store, policies[owner], event, owner, is_retry=is_retry) for event, owner in events]
        # Using an approval up must survive a power cut, or the call could run twice.
        durable = any(event.additions.resumes is not None for event, _ in events)

        def answer_all(tx: Transaction) -> tuple[list[Verdict], bool]:
            verdicts, had_secrets = [], False
            for arrival in arrivals:
                event, policy = arrival.event, policies[arrival.owner]
                is_an_end = event.kind == "run_ended" or ends_turn(event)
                had_secrets |= is_an_end and bool(policy.restores or approvals.of_run(tx, event.run_id))
                verdict = self._answer(tx, policy, arrival)
                verdicts.append(replace(verdict, event_id=_event_id(arrival)) if arrival.owner else verdict)
            return verdicts, had_secrets

        store = self.store
        ahead = () if store.is_local else [expected(store, a.event, a.sent, is_retry=a.is_retry) for a in arrivals]
        verdicts, had_secrets = with_long_conditions_outside(
            lambda: store.write(durable=durable, events=ahead), answer_all
        )
        if had_secrets:
            self.store.forget()
        if had_secrets and "" in policies and policies[""].restores:
            # No server sweeps for an embedded engine. The verdicts are committed, so a failure only puts this off.
            with contextlib.suppress(StoreError, WouldWait):
                drop_expired(store, is_thorough=False)
        return verdicts

    @again_after_deadlock
    def poll(self, run_id: str, activity_id: str, owner: str = "") -> ApprovalStatus | None:
        """None if there is no such request."""
        policy = self.policy_of(owner)

        def answer(tx: Transaction) -> ApprovalStatus | None:
            run = runs.find_locked(tx, run_id)
            if run is not None and run.owner != owner:
                raise NotYours("this run belongs to another key")
            return None if run is None else approval_gate.answer_poll(self.store, tx, policy, run, activity_id)

        return with_long_conditions_outside(lambda: self.store.write(durable=True), answer)

    def tool_filter(self, session_id: object, can_ask: bool) -> ToolFilter:
        return ToolFilter(self._policy.current(), self.store, session_id, can_ask, self._embedded_as)

    def close(self) -> None:
        self.store.close()

    def _answer(self, tx: Transaction, policy: Policy, arrival: Arrival) -> Verdict:
        event, holder = arrival.event, None if arrival.owner else leases.this_process()
        holder = leases.DETACHED if event.additions.detached else holder
        if is_heartbeat(event):
            return answer_heartbeat(self.store, tx, event.run_id, arrival.owner, wants_of(policy))
        if resend := lent_prompts.needed_to_judge(tx, policy, event):
            return resend
        run = find_or_add_run(tx, policy, event, arrival.owner, holder, self._embedded_as)
        detached.find_its_row(tx, run, arrival)
        earlier = earlier_attempt(self.store, tx, event, arrival.sent, is_retry=arrival.is_retry)
        is_after_end = run.ended_at is not None and not (earlier and event.kind == "run_ended")
        if is_after_end and (earlier or not local_verdicts.is_taken_after_end(tx, run, event)):
            return run_has_ended(is_on_record=bool(earlier))
        if event.additions.local_policy is None and not honour_claim(tx, event):
            return Verdict("halt", TAKEN_OVER)
        if event.kind == "note" and event.name == "resumed":
            runs.change(tx, run, holder=holder)
        if policy.restores:
            arrival = with_current_values(self.store, tx, policy, run, arrival)
        evaluation = Evaluation(policy, RunFacts(self.store, tx, run, event.context), arrival.masked.judged)
        evaluation.masks = arrival.masked.vault or policy
        if earlier is None:
            return self._judge(evaluation, arrival, is_after_end=is_after_end)
        evaluation.approval_id, facts = earlier.body.get("approval_id"), evaluation.facts
        note_if_overtaken(evaluation, earlier)
        decision = facts.halted() or over_rules(facts.freezes.block(event), decision_in(earlier))
        return _masked_verdict(evaluation, decision, arrival)

    def _judge(self, evaluation: Evaluation, arrival: Arrival, *, is_after_end: bool) -> Verdict:
        policy, facts, event, masked = evaluation.policy, evaluation.facts, arrival.event, arrival.masked
        evaluation.take_facts()
        withdraw_unawaited(evaluation)
        detached.follow_turns(evaluation)
        is_reusable = False
        if event.additions.local_policy is not None:
            decision = local_verdicts.decide_local(self.policies, evaluation, masked.refusal, masked.redacted)
        elif repeats_in(event):
            decision = repeats.decide_repeats(evaluation, masked.refusal)
        elif is_after_end:
            decision = ALLOW  # it closes a row. Nobody may be asked about it, and the reply hands no output on
        elif event.additions.late:
            decision = decide_late(evaluation, masked.refusal)
        else:
            ruled = facts.halted() or masked.refusal or evaluation.decide()
            ruled = detached.within_senders_power(evaluation, ruled, masked)
            if resend := lent_prompts.needed_by_approver(policy, event, ruled):
                return resend
            decision = approval_gate.with_approvals(evaluation, ruled)
            is_reusable = decision is ruled and repeats.is_reusable(evaluation, ruled)
        verdict = _masked_verdict(evaluation, decision, arrival)
        verdict.additions.reusable = is_reusable or None
        if decision.verdict == "allow":
            evaluation.admit(decision, arrival.texts)
        elif decision.verdict == "halt":
            facts.halt(decision.rule_id, decision.reason)
        if is_after_end:
            evaluation.noted["after_end"] = True
        self._note_caveats(evaluation, verdict, arrival)
        if not detached.note_if_rowless(evaluation, decision):
            evaluation.record(masked.recorded, decision)
        return run_has_ended(is_on_record=True) if is_after_end and not event.additions.local_policy else verdict

    def _note_caveats(self, evaluation: Evaluation, verdict: Verdict, arrival: Arrival) -> None:
        event, noted = evaluation.event, evaluation.noted
        if arrival.sent:
            noted["sent"] = arrival.sent
        if event.additions.local_policy is not None:
            local_verdicts.note_outcome(evaluation, verdict)
        if event.additions.clipped is not None:
            why = redaction.masked_reason(evaluation.masks, event.additions.clipped)
            noted["reason"] = f"Its content was clipped from the record: {why}."
        # Another SDK may ignore a mask, and shows none of our warnings.
        if event.is_from_other_client:
            if verdict.redacted is not None:
                noted["mask_unconfirmed"] = True
            if evaluation.policy.needs_usage and event.lacks("usage") and arrival.owner not in self._warned:
                self._warned.add(arrival.owner)
                log.warning("From %s: %s", arrival.owner, NO_USAGE)


def _masked_verdict(evaluation: Evaluation, decision: Decision, arrival: Arrival) -> Verdict:
    """It also saves the values behind the placeholders that the verdict hands out."""
    masked = arrival.masked
    # Such a verdict is saved with its paused run, and the call gets its values at its second gate.
    is_saved = (
        masked.vault and decision.verdict == "require_approval" and arrival.event.additions.gates_again == "always"
    )
    verdict = verdict_of(evaluation, decision, masked.recorded, None if is_saved else masked.redacted)
    verdict.additions.masked_results, verdict.additions.issued = masked.results, None if is_saved else masked.issued
    detached.tell_sender(evaluation, verdict)
    keep_values(evaluation.facts.tx, evaluation.facts.run, arrival, verdict)
    return verdict


def _event_id(arrival: Arrival) -> str:
    """A retry gets the same one. It is `uuid.uuid5` of the URL namespace, in a quarter of the time."""
    name = ascii(f"{arrival.owner} {arrival.event.key} {arrival.sent}").encode()
    h = hashlib.sha1(_NAMESPACE + name, usedforsecurity=False).hexdigest()
    return f"{h[:8]}-{h[8:12]}-5{h[13:16]}-{'89ab'[int(h[16], 16) % 4]}{h[17:20]}-{h[20:32]}"
