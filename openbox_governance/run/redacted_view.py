"""What an observer may see of an action: the one place where that is decided."""

from collections.abc import Mapping
from typing import Any

from ..protocol.redaction import UnusableRedaction, masked_arguments
from ..protocol.verdicts import Verdict


def shown(sent: dict[str, Any], verdict: Verdict) -> Mapping[str, Any] | None:
    """The input as the record keeps it, or None when we cannot know what was to be masked."""
    if "recorded" in verdict.metadata:
        recorded = verdict.metadata["recorded"]
        return recorded if isinstance(recorded, Mapping) else None
    if verdict.unchecked:
        return None
    try:
        return sent if verdict.redacted is None else masked_arguments(sent, sent, verdict.redacted)
    except UnusableRedaction:
        return None


def shown_prompt(sent: dict[str, Any], masked_earlier: Any, verdict: Verdict) -> Mapping[str, Any] | None:
    """Each verdict masks the real prompt, so a later one must not bring back what an earlier one hid."""
    prompt, text = sent["prompt"], (shown(sent, verdict) or {}).get("prompt")
    if not isinstance(text, str):
        return None
    if "recorded" in verdict.metadata or masked_earlier in (prompt, text):
        return {"prompt": text}
    return {"prompt": masked_earlier} if text == prompt else None


def shown_reason(verdict: Verdict) -> str:
    """An outage's text quotes the reply, and a server that masks a value may name it in its reason."""
    may_quote = verdict.unchecked or verdict.redacted is not None or verdict.failed_guardrail is not None
    return "" if may_quote and "recorded" not in verdict.metadata else verdict.reason


def agreed(copies: list[Mapping[str, Any] | None]) -> Mapping[str, Any]:
    """Of work that several `Governance` objects judged, the fields that all of them show alike."""
    first = (copies[0] if copies else None) or {}
    return {key: value for key, value in first.items() if all(copy and copy.get(key) == value for copy in copies)}
