"""What an observer may see of an action: the one place where that is decided."""

from collections.abc import Mapping
from typing import Any

from ..protocol.redaction import UnusableRedaction, masked_arguments
from ..protocol.verdicts import Verdict


def redacted_input(sent: dict[str, Any], verdict: Verdict) -> Mapping[str, Any] | None:
    """The input as the record keeps it, or None when we cannot know what was to be masked."""
    if verdict.additions.has_recorded:
        recorded = verdict.additions.recorded
        return recorded if isinstance(recorded, Mapping) else None
    if verdict.unchecked:
        return None
    try:
        return sent if verdict.redacted is None else masked_arguments(sent, sent, verdict.redacted)
    except UnusableRedaction:
        return None


def redacted_prompt(sent: dict[str, Any], masked_earlier: object, verdict: Verdict) -> Mapping[str, Any] | None:
    """A model call's input. Each verdict masks the real prompt, so a later one could show what an earlier one hid."""
    prompt, text = sent["prompt"], (redacted_input(sent, verdict) or {}).get("prompt")
    if not isinstance(text, str):
        return None
    if verdict.additions.has_recorded or masked_earlier in (prompt, text):
        return {"prompt": text}
    return {"prompt": masked_earlier} if text == prompt else None


def redacted_reason(verdict: Verdict) -> str:
    """The reason, unless it may quote content, as an outage's does and as that of a server which masks a value may."""
    may_quote = verdict.unchecked or verdict.redacted is not None or verdict.failed_guardrail is not None
    return "" if may_quote and not verdict.additions.has_recorded else verdict.reason


def agreed(copies: list[Mapping[str, Any] | None]) -> Mapping[str, Any]:
    """Of work that several `Governance` objects judged, the fields that all of them show alike."""
    first = (copies[0] if copies else None) or {}
    return {key: value for key, value in first.items() if all(copy and copy.get(key) == value for copy in copies)}
