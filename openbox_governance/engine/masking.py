"""One event under a policy's masks: as rules judge it, as the record keeps it, and as its receiver gets it."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from ..policy import Decision, Policy, Unscannable
from ..policy.redaction.placeholders import NUMBERED, has_placeholder, lookalike_names, quoted, with_texts
from ..policy.redaction.reversing import BadPlaceholder, Restorer
from ..protocol.events import GovernanceEvent
from ..protocol.factories import with_arguments
from ..protocol.recording import (
    as_received,
    content_of,
    for_its_receiver,
    history_in,
    is_our_tool_call,
    said_in,
    structural_texts,
    without_content,
)
from ..protocol.values import JsonObject, texts_in
from ..store import Store
from ..store.placeholders import Kept
from . import redaction
from .earlier_turns import masked_results
from .vault import Standing, Vault

_COPY_IT = "Copy each placeholder exactly as it was given."
_CANNOT_RESTORE = (
    "Its arguments hold a placeholder, and this client cannot be given the real value. "
    "Upgrade it to a version of openbox-governance that has `restore`."
)


@dataclass(slots=True)
class Masked:
    """`judged` has the real values in the places where the policy restores them."""

    judged: GovernanceEvent
    recorded: GovernanceEvent
    redacted: object = None
    results: list[object] | None = None
    # The refusal of an event that could not be scanned or restored.
    refusal: Decision | None = None
    # The rest is only for a policy with `restore`.
    vault: Vault | None = None
    issued: JsonObject | None = None


def masked_plainly(policy: Policy, event: GovernanceEvent) -> Masked:
    try:
        recorded, redacted = redaction.for_record(policy, event), redaction.for_receiver(policy, event)
        return Masked(event, recorded, redacted, masked_results(policy, event))
    except Unscannable as fault:
        return _unscannable(event, fault)


def masked_reversibly(
    store: Store, policy: Policy, event: GovernanceEvent, owner: str, standing: Standing, kept: list[Kept]
) -> Masked:
    """It reads nothing from the store, and writes nothing."""
    given = event.additions
    # Whatever a late or a local event stands for has happened already, without this verdict.
    is_gate = not given.late and given.local_policy is None and given.refused is None
    is_gate = is_gate and given.cannot != "withhold"
    can_restore = is_gate and (not owner or given.restores is True)
    vault = Vault(policy, kept, structural_texts(event), may_issue=can_restore)
    reversal = _Reversal(store, policy, vault, standing)
    try:
        masked = reversal.outward(event) if event.kind in ("tool", "reply") else reversal.inward(event)
        if can_restore:
            reversal.restore(masked)
        elif is_gate and event.kind == "tool" and _needs_restoring(policy, event):
            masked.refusal = Decision("block", "redact", _CANNOT_RESTORE)
    except Unscannable as fault:
        masked = _unscannable(event, fault)
    masked.vault = vault
    return masked


def _unscannable(event: GovernanceEvent, fault: Unscannable) -> Masked:
    refusal = Decision("block", "redact", f"It cannot be scanned for redaction: {fault}.")
    return Masked(event, without_content(event, str(fault)), refusal=refusal)


def _needs_restoring(policy: Policy, call: GovernanceEvent) -> bool:
    args = call.input.items() if isinstance(call.input, dict) else [(None, call.input)]
    return any(has_placeholder(policy.restores.in_argument(str(call.name), name), value) for name, value in args)


class _Reversal:
    def __init__(self, store: Store, policy: Policy, vault: Vault, standing: Standing) -> None:
        self._store, self._restores, self._vault, self._standing = store, policy.restores, vault, standing

    def outward(self, event: GovernanceEvent) -> Masked:
        """What the model has written, for a tool or a reader."""
        vault = self._vault
        return Masked(event, redaction.for_record(vault, event), redaction.for_receiver(vault, event))

    def inward(self, event: GovernanceEvent) -> Masked:
        """Any other event. A model call and a tool's result are on their way to the model."""
        vault, harmless = self._vault, self._harmless(event)
        if event.kind == "model" and self._standing.is_opening:
            vault.issue_again(history_in(harmless))
        names = len(vault.issued.values)
        redacted, results = redaction.for_receiver(vault, harmless), masked_results(vault, harmless)
        if len(vault.issued.values) > names:  # a value may also stand earlier on, with nothing there to announce it
            redacted, results = redaction.for_receiver(vault, harmless), masked_results(vault, harmless)
        if redacted is None and harmless is not event:
            redacted = for_its_receiver(harmless)
        return Masked(event, redaction.for_record(vault, harmless), redacted, results)

    def restore(self, masked: Masked) -> None:
        """Put the real values where the policy names, in what is judged and in what the receiver gets."""
        event, vault = masked.judged, self._vault
        restorer, told = vault.restorer(), vault.shown
        if event.kind == "tool_result" and isinstance(args := event.additions.args, dict):
            with contextlib.suppress(BadPlaceholder):  # its values were erased while it ran
                args = restorer.in_arguments(str(event.name), args)
                masked.judged = replace(event, additions=replace(event.additions, args=args))
        elif is_our_tool_call(event) or event.kind == "reply":
            try:
                masked.judged = self._restored(restorer, event)
                if masked.judged is not event:
                    got = self._restored(restorer, as_received(event, masked.redacted))
                    masked.redacted = for_its_receiver(got)
            except BadPlaceholder as fault:
                masked.judged, masked.refusal = event, Decision("block", "redact", f"{fault}. {_COPY_IT}")
            told = restorer.restored | (self._names_in(event.output) - vault.unseen)
        masked.issued = {name: value for name in sorted(told) if (value := vault.issued.values.get(name))} or None

    def _restored(self, restorer: Restorer, event: GovernanceEvent) -> GovernanceEvent:
        if event.kind == "tool":
            args = restorer.in_arguments(str(event.name), event.input)
            return event if args is event.input else with_arguments(event, args)
        if event.additions.in_tool or not isinstance(event.output, dict):
            return event
        said = said_in(event.output)
        restored = restorer.in_reply(said)
        return event if restored is said else event.with_content(event.output | restored)

    def _harmless(self, event: GovernanceEvent) -> GovernanceEvent:
        """The event with the placeholders that came from outside quoted, so that copying one restores nothing."""
        vault, labels = self._vault, self._restores.labels
        if event.kind == "tool_result":
            # The model wrote those of the arguments itself, and a tool may repeat them.
            own = self._names_in(event.additions.args)
            vault.take(sorted(self._lookalikes_in(event.output) - self._lookalikes_in(event.additions.args)))
            output = with_texts(event.output, lambda text: quoted(text, labels, own))
            return event if output is event.output else event.with_content(output)
        if event.kind not in ("prompt", "model"):
            return event
        prompt, is_opening = event.prompt, self._standing.is_opening
        if is_opening and not event.additions.in_tool and isinstance(prompt, str) and self._names_in(prompt):
            vault.take([self._mark(prompt)])  # it comes again with every later turn of the chat
        if event.kind == "prompt":
            return event
        sent = content_of(event)
        content = with_texts(sent, self._quoted_if_marked)
        # The chat may hold placeholders of an earlier run, which must not come to mean somebody else.
        earlier = self._names_in([content, event.additions.earlier_results])
        if is_opening:
            vault.give_up(earlier, self._standing.place.top_id)
        vault.take(sorted(earlier))
        return event if content is sent else event.with_content(content)

    def _quoted_if_marked(self, text: str) -> str:
        is_marked = NUMBERED.search(text) and self._mark(text) in self._vault.issued.values
        return quoted(text, self._restores.labels) if is_marked else text

    def _mark(self, prompt: str) -> str:
        """The name under which the vault remembers that a user wrote this prompt."""
        return f"prompt {self._store.tag('outside text', self._standing.place.scope, prompt)}"

    def _lookalikes_in(self, data: Any) -> set[str]:
        return {name for text in texts_in(data) for name in lookalike_names(text, self._restores.labels)}

    def _names_in(self, data: Any) -> set[str]:
        found = (match for text in texts_in(data) for match in NUMBERED.finditer(text))
        return {match[0] for match in found if match[1] in self._restores.labels}
