"""One event, inside one transaction: decide it, count it and record it."""

from dataclasses import replace
from typing import Any

from ..policy import Action, Decision, Policy
from ..policy.budgets import TOKENS_UNKNOWN
from ..store import records, runs
from ..store.records import Entry
from . import endings, redaction, usage, vouching
from .actions import ALLOW, actions_of, decide_all
from .facts import RunFacts
from .incoming import Incoming, read_event, start_key

_STATUSES = ("completed", "failed", "cancelled", "terminated")


class Evaluation:
    def __init__(self, policy: Policy, family: RunFacts, incoming: Incoming) -> None:
        self.policy, self.family, self.incoming = policy, family, incoming
        self.tags = family.store.context_tags(incoming.context) if incoming.context else []

    def actions(self) -> list[Action]:
        incoming, policy = self.incoming, self.policy
        if incoming.kind in ("tool_result", "reply") and not policy.judges(incoming.kind, self._tool()):
            return []
        known: dict[str, Any] = {"agent": self.family.run.agent, "run": self.family.usage()}
        if incoming.prompt is None and policy.reads("prompt"):
            known["prompt"] = self.recorded_prompt()
        if incoming.kind == "tool_result":
            known["args"] = self._args_of_result()
        if policy.needs_usage:
            known[TOKENS_UNKNOWN] = usage.has_uncounted_tokens(self.family)
        return self._model_actions(known) if incoming.kind in ("model", "reply") else actions_of(incoming, known)

    @property
    def leaves_model_unjudged(self) -> bool:
        """A pre-screen with no model is judged as a prompt. The `model` rules wait for the call itself."""
        incoming = self.incoming
        is_early = incoming.kind == "model" and incoming.metadata.get("prescreen") is True and not incoming.model
        return is_early and self.policy.judges("model", None)

    def notices(self) -> dict[str, Any]:
        """What our kernel must know about a model call that may go ahead, for its verdict's metadata."""
        notices: dict[str, Any] = {"model_unjudged": True} if self.leaves_model_unjudged else {}
        if self.policy.needs_usage:
            notices["needs_usage"] = True
        if warning := self.policy.bounds.warning(self.family.usage()):
            notices["warning"] = warning
        return notices

    def decide(self) -> Decision:
        if (halted := self.family.halted()) is not None:
            return halted
        if (refused := self.incoming.metadata.get("refused")) is not None:
            return Decision(
                "block", None, redaction.mask(self.policy, redaction.storable(str(refused)))
            )  # by the SDK itself
        decision = decide_all(self.policy, self.actions(), self.family)
        # A signal can only be stopped. The pre-screen that follows it is what waits, and what counts.
        if self.incoming.kind in ("prompt", "run_started") and decision.verdict in ("allow", "require_approval"):
            return ALLOW
        return redaction.in_reasons(self.policy, decision)

    def admit(self, decision: Decision) -> None:
        """The action is going ahead, or its output is being handed on."""
        incoming = self.incoming
        self.family.admit(incoming, decision)
        if self.policy.vouches:
            args = self._args_of_result() if incoming.kind == "tool_result" else None
            vouching.note(self.family, self.policy, incoming, args)

    def take_facts(self) -> dict[str, Any]:
        """What the event reports as having happened, whatever its verdict. Returns what to add to its record."""
        incoming, family, run = self.incoming, self.family, self.family.run
        if (joined := " ".join(self.tags)) != run.tags:
            runs.add_tags(family.tx, run.run_id, self.tags)
            if not run.tags:
                runs.change(family.tx, run, tags=joined)
        if incoming.kind == "reply":
            return usage.count(self.policy, family, incoming)
        if incoming.kind == "model" and incoming.metadata.get("replaces") and run.model_calls:
            family.count(model_calls=-1)  # the pre-screen was counted in this call's place
        if incoming.kind == "note" and incoming.name in ("paused", "resumed"):
            runs.change(family.tx, run, status="paused" if incoming.name == "paused" else "running")
            family.set_idle(incoming.name == "paused")
        elif incoming.kind == "run_ended":
            endings.close_rows(family.tx, run)
            said = incoming.event.get("status")
            usual = "completed" if incoming.event["event_type"] == "WorkflowCompleted" else "failed"
            endings.settle(family.tx, run, said if said in _STATUSES else usual)
            if family.root is not run and family.root.status == "running":
                family.set_idle(False)  # its requests have ended with it
        return {}

    def record(self, event: dict[str, Any], decision: Decision, extra: dict[str, Any]) -> None:
        incoming = self.incoming
        body = {"event": event, "policy": self.policy.digest, **extra}
        if decision.rule_id is not None or decision.verdict != "allow":
            body["reason"] = decision.reason
        if (shadow := decision.shadow) is not None:
            body["shadow"] = {"verdict": shadow.verdict, "rule_id": shadow.rule_id, "reason": shadow.reason}
        if self.family.unvouched and (decision.verdict != "allow" or shadow is not None):
            body["origins"] = vouching.sentences(self.family.unvouched, self.policy)
        if self.tags:
            body["tags"] = self.tags
        name = event.get("activity_type", incoming.name) if incoming.activity_id else incoming.name
        self.family.append(
            Entry(incoming.run_id, incoming.key, incoming.kind, name, decision.verdict, decision.rule_id, body)
        )

    def _tool(self) -> str | None:
        return self.incoming.name if self.incoming.kind == "tool_result" else None

    def _model_actions(self, known: dict[str, Any]) -> list[Action]:
        incoming, leaves_model = self.incoming, self.leaves_model_unjudged
        if incoming.kind == "reply" and (text := incoming.reply_text) is not None:
            incoming = replace(incoming, event=incoming.event | {"activity_output": {"reply_text": text}})
        model = None if incoming.lacks("model") else incoming.model
        # Every model call repeats the prompt, and nobody should be asked about it twice.
        has_passed = incoming.kind == "model" and self.family.has_passed(incoming.prompt)
        return [
            replace(action, values={**action.values, "model": model})
            for action in actions_of(incoming, known)
            if not (has_passed if action.event == "prompt" else leaves_model)
        ]

    def recorded_prompt(self) -> Any:
        """Other SDKs do not send the prompt along, so their conditions see it as it was recorded."""
        kept = records.last_prompt(self.family.tx, self.incoming.run_id)
        return kept.body.get("event", {}).get("signal_args", [""])[0] if kept else ""

    def _args_of_result(self) -> Any:
        if "args" in self.incoming.metadata:
            return self.incoming.metadata["args"]
        start = records.find(self.family.tx, self.incoming.run_id, start_key(self.incoming.activity_id))
        return read_event(start.body["event"]).input if start and start.body else {}
