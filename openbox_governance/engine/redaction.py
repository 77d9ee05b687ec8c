"""A policy's masks, applied to an event, to a reason, and to a person's words."""

from dataclasses import replace
from typing import Any, TypeVar

from ..policy import Decision, Policy, Unscannable
from ..protocol.events import GovernanceEvent
from ..protocol.recording import as_recorded, redaction_for
from ..protocol.values import clipped, stands_for_bytes
from ..store import Transaction, run_records
from .kept_policies import kept_policy, latest_digest
from .vault import Vault, masks_of

T = TypeVar("T")
# A policy with `restore` masks a run's text through the run's vault, which knows the values that were issued.
Masks = Policy | Vault

_PLACES = {"model": "prompt", "tool": "tool_args", "tool_result": "tool_result", "reply": "reply"}


def for_record(masks: Masks, event: GovernanceEvent) -> GovernanceEvent:
    redactor = masks.redactor("record")
    return as_recorded(event, redactor.mask if redactor else None)


def for_receiver(masks: Masks, event: GovernanceEvent) -> object:
    """A verdict's `redacted`, or None when the model, tool or reader may have the value as it is."""
    redactor = masks.redactor(_PLACES[event.kind]) if event.kind in _PLACES else None
    return redaction_for(event, lambda value: _usable(value, redactor.mask(value))) if redactor else None


def storable(text: str) -> str:
    """For a text column: no database takes a lone surrogate, and PostgreSQL takes no NUL."""
    return clipped(text).encode(errors="backslashreplace").decode().replace("\0", "\\0")


def mask(masks: Masks, value: T) -> T:
    redactor = masks.redactor("record")
    masked: T = value if redactor is None else redactor.mask(value)
    return masked


def masked_reason(masks: Masks, text: str) -> str:
    """A client's own words, fit to be kept."""
    return mask(masks, storable(text))


def in_reasons(masks: Masks, decision: Decision) -> Decision:
    """The cause of a condition's failure may quote what the condition read."""
    if masks.redactor("record") is None or not (decision.reason or decision.shadow):
        return decision
    try:
        reason = mask(masks, decision.reason)
    except Unscannable as fault:
        reason = f"The reason is not shown, because {fault}."
    return replace(decision, reason=reason, shadow=decision.shadow and in_reasons(masks, decision.shadow))


def masked_words(tx: Transaction, run_id: str, words: str | None) -> str | None:
    """A person's own words, masked by the policy that last judged the run: they may have no policy file.

    If no sound record names that policy, the store's latest stands in.
    """
    if not words:
        return None
    policy = kept_policy(tx, run_records.last_policy(tx, run_id) or latest_digest(tx))
    return mask(masks_of(tx, policy, run_id), storable(words)) if policy else None


def _usable(sent: Any, masked: Any) -> Any:
    """Binary data cannot be rebuilt from its masked text, and must not go on unmasked."""
    if masked is sent:
        return masked
    if isinstance(sent, str) and stands_for_bytes(sent):
        raise Unscannable("it holds something to mask in bytes that are not UTF-8; pass it as text")
    if isinstance(sent, dict | list):
        pairs = (sent.values(), masked.values()) if isinstance(sent, dict) else (sent, masked)
        for pair in zip(*pairs, strict=True):
            _usable(*pair)
    return masked
