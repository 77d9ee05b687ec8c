"""One event, inside one transaction: decide it, count it and record it."""

import functools
from dataclasses import replace

from ..policy import Action, Charge, Decision, Policy
from ..policy.budgets import TOKENS_UNKNOWN
from ..policy.conditions import stop_if_postponed
from ..policy.layers import FROM_RECORD, OWN_COST
from ..policy.redaction.redactor import PLACEHOLDER
from ..protocol.events import GovernanceEvent, start_key
from ..protocol.reading import read_event
from ..protocol.values import texts_in
from ..store import deliveries, records, runs
from ..store.compaction import RunNames
from ..store.records import Entry
from . import redaction, usage
from .actions import ALLOW, actions_of, decide_all
from .approvals import Requests
from .arrivals import key_in_record
from .facts import RunFacts
from .freezes import over_rules
from .provenance import HashedText, hash_texts
from .runs import settle
from .vault import masks_of

_CALLS = ("tool", "model")
_PAUSE_NOTES = ("paused", "resumed")
_GIVEN_UP = Decision("block", None, "Its start arrived after its caller had reported that it did not run.")


class Evaluation:
    def __init__(self, policy: Policy, facts: RunFacts, event: GovernanceEvent) -> None:
        self.policy, self.facts, self.event = policy, facts, event
        self.requests = Requests(facts.tx, facts.run)
        self.tags = facts.store.context_tags(context) if (context := event.context) else []
        # The request that the event opened or used.
        self.approval_id: str | None = None
        # What its record says beside the event and the decision.
        self.noted: dict[str, object] = {}

    @functools.cached_property
    def masks(self) -> redaction.Masks:
        """What masks the run's text for the record."""
        return masks_of(self.facts.tx, self.policy, self.facts.run.run_id, self.event)

    def actions(self) -> list[Action]:
        """What the policy is asked about the event."""
        event, policy = self.event, self.policy
        tool = event.name if event.kind == "tool_result" else None
        if event.kind in ("tool_result", "reply") and not policy.judges(event.kind, tool):
            return []
        known = self.known()
        if event.prompt is None and policy.reads("prompt"):
            known["prompt"] = self.recorded_prompt()
        if event.kind == "tool_result":
            known["args"] = self._args_of_result()
        if event.is_from_other_client:
            known[FROM_RECORD] = known.keys() & {"prompt", "args"}
        actions = actions_of(event, known)
        if event.kind != "model":
            return actions
        # Every model call repeats the prompt, and nobody should be asked about it twice.
        skips = {"prompt": self.facts.has_passed(event.prompt), "model": self.leaves_model_unjudged}
        actions = [action for action in actions if not skips[action.event]]
        if event.additions.replaces and self.facts.run.prompt_tag is not None:
            return [replace(action, is_rewritten=action.event == "prompt") for action in actions]
        return actions

    def known(self) -> dict[str, object]:
        """What conditions see of the run."""
        run = self.facts.run
        # The run's row keeps the name masked, and conditions see real values.
        agent = self.event.agent if PLACEHOLDER.search(run.agent) else run.agent
        known: dict[str, object] = {"agent": agent, "identity": run.identity, "run": self.facts.usage()}
        if self.policy.needs_usage:
            known[TOKENS_UNKNOWN] = self.facts.root.uncounted_calls > 0
            known[OWN_COST] = self.facts.own_cost()
        return known

    @property
    def leaves_model_unjudged(self) -> bool:
        """A pre-screen with no model is judged as a prompt. The `model` rules wait for the call itself."""
        event = self.event
        is_early = event.kind == "model" and event.additions.prescreen is True and not event.model
        return is_early and self.policy.judges("model", None)

    def decide(self) -> Decision:
        """What the rules and the freezes say, before any approval or grant."""
        if (halted := self.facts.halted()) is not None:
            return halted
        if (refused := self.event.additions.refused) is not None:
            return Decision("block", None, redaction.masked_reason(self.masks, refused))
        decision = decide_all(self.policy, self.actions(), self.facts)
        stop_if_postponed()
        decision = over_rules(self.facts.freezes.block(self.event), decision)
        # A signal can only be stopped. The pre-screen that follows it is what waits and counts, if one does follow.
        is_signal = self.event.kind in ("prompt", "run_started") and not self.event.additions.detached
        if is_signal and decision.verdict in ("allow", "require_approval"):
            return ALLOW
        # A start that timed out can be overtaken by its own completion. Nothing would then give its charges back.
        if decision.charges and self.event.kind in _CALLS and self.facts.was_given_up(self.event.activity_id):
            return decision if decision.verdict in ("block", "halt") else _GIVEN_UP
        return redaction.in_reasons(self.masks, decision)

    def admit(self, decision: Decision, texts: list[HashedText] | None = None) -> None:
        """The action is going ahead, or its output is being handed on. `texts` spares hashing it here."""
        if decision.charges:
            self._charge(decision.charges)
        self.facts.admit(self.event)
        if self.event.kind == "model" and self.policy.asks_about_prompts:
            self.facts.note_approved(self.event.prompt)
        if self.policy.vouches:
            texts = hash_texts(self.facts.store, self.policy, self.event) if texts is None else texts
            self.facts.provenance.note(self.event, texts, self._whole_args_of_result)

    def take_facts(self) -> None:
        """Count what the event reports as having happened, whatever its verdict."""
        event, facts, run = self.event, self.facts, self.facts.run
        if (joined := " ".join(self.tags)) != run.tags:
            runs.add_tags(facts.tx, run.run_id, self.tags)
            if not run.tags:
                runs.change(facts.tx, run, tags=joined)
        is_unstarted = event.additions.outcome == "not run" and event.kind in ("tool_result", "reply")
        if is_unstarted and (rule_ids := facts.give_back(event.activity_id)):
            self.noted["given_back"] = rule_ids
        if event.kind == "reply":
            self.noted |= usage.count(self.policy, facts, event)
        elif event.kind == "model" and event.additions.replaces and run.model_calls:
            facts.count(model_calls=-1)  # the pre-screen was counted in this call's place
            # Its completion travels beside this start, and may come second.
            if event.additions.replaces.isprintable() and (rule_ids := facts.give_back(event.additions.replaces)):
                self.noted["prescreen_given_back"] = rule_ids
        elif event.kind == "note" and event.name in _PAUSE_NOTES:
            runs.change(facts.tx, run, status="paused" if event.name == "paused" else "running")
            facts.set_idle(event.name == "paused")
        elif event.kind in _CALLS and run.status == "paused":
            # After an outage, the note of a pause can arrive later than the note that the run was resumed.
            runs.change(facts.tx, run, status="running")
            facts.set_idle(False)
        elif event.kind == "run_ended":
            settle(facts.tx, run, event.status)
            if facts.root is not run and facts.root.status == "running":
                facts.set_idle(False)  # a sub-agent's requests have ended with it

    def record(self, recorded: GovernanceEvent, decision: Decision) -> None:
        """`recorded` is the event with the record's masks."""
        event, run, provenance = self.event, self.facts.run, self.facts.provenance
        body = {"event": recorded.to_wire(), "policy": self.policy.digest, **self.noted}
        body["identity"] = run.identity
        if self.approval_id is not None:
            body["approval_id"] = self.approval_id
        if decision.rule_id is not None or decision.verdict != "allow":
            body["reason"] = decision.reason
        if (shadow := decision.shadow) is not None:
            body["shadow"] = {"verdict": shadow.verdict, "rule_id": shadow.rule_id, "reason": shadow.reason}
        if provenance.unvouched and (decision.verdict != "allow" or shadow is not None):
            body["origins"] = provenance.sentences(self.masks)
        if self.tags:
            body["tags"] = self.tags
        # The record's readers go by the names of pauses, so no mask may change those.
        is_free_text = event.activity_id or (event.kind == "note" and event.name not in _PAUSE_NOTES)
        name, key = recorded.name if is_free_text else event.name, key_in_record(self.facts.store, event)
        entry = Entry(event.run_id, key, event.kind, name, decision.verdict, decision.rule_id, body)
        # A run's first record stays whole, so that the chain itself holds what the later ones leave out.
        entry.run_names, run.is_new = None if run.is_new else RunNames(run.workflow_id, run.agent, run.identity), False
        record_id = self.facts.append(entry)
        if self.approval_id is not None and decision.verdict == "require_approval":
            deliveries.queue(self.facts.tx, record_id)

    def recorded_prompt(self) -> object:
        """Other SDKs do not send the prompt along, so their conditions see it as it was recorded."""
        kept = records.last_prompt(self.facts.tx, self.event.run_id)
        return (read_event(kept.body["event"]).prompt or "") if kept and kept.body else ""

    def _charge(self, charges: tuple[Charge, ...]) -> None:
        event = self.event
        if event.kind == "model":
            # A prompt is counted once for all the model calls that repeat it, so its charges outlast this call.
            of_prompts = self.policy.prompt_rule_ids
            self.facts.charge([charge for charge in charges if charge.rule_id in of_prompts])
            charges = tuple(charge for charge in charges if charge.rule_id not in of_prompts)
        self.facts.charge(charges, event.activity_id if event.kind in _CALLS else None)

    def _args_of_result(self) -> object:
        if self.event.additions.args is not None:
            return self.event.additions.args
        start = self._recorded_start()
        return start.input if start else {}

    def _whole_args_of_result(self) -> object:
        """The arguments in the record, or None if their start is missing, clipped or masked there."""
        start = self._recorded_start()
        if start is None or start.additions.clipped is not None or any(map(PLACEHOLDER.search, texts_in(start.input))):
            return None
        return {} if start.input is None else start.input

    def _recorded_start(self) -> GovernanceEvent | None:
        start = records.find(self.facts.tx, self.event.run_id, start_key(self.event.activity_id))
        return read_event(start.body["event"]) if start and start.body else None
