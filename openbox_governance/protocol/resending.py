"""The forms that an event takes when it could not be sent as it was: late, or without its content."""

import sys
from dataclasses import replace

from .events import GovernanceEvent
from .values import JsonObject

# A field that is written in fewer characters than this is an id, a name or a count, or is not worth removing.
_SHORT = 600
# What stands in for a field that the protocol requires.
_EMPTY: JsonObject = {"activity_input": [{}], "signal_args": [""], "error": {"type": "Error", "message": ""}}
_NO_VERDICT = "No verdict came in time, so the SDK refused it."
_NOT_TAKEN = "Its content could not be taken for judging, so the SDK refused it."


def as_late(event: GovernanceEvent, *, went_ahead: bool) -> GovernanceEvent:
    """A gate's event, to be recorded after its action was refused or went ahead without a verdict."""
    additions = replace(event.additions, late=True)
    if went_ahead:
        additions.unchecked = True
    else:
        additions.refused = additions.refused or _NO_VERDICT
    return replace(event, additions=additions)


def as_not_taken(event: GovernanceEvent) -> GovernanceEvent | None:
    """A gate's event whose content could not be judged, to record that it was refused. None if it has none to drop."""
    additions = replace(event.additions, refused=_NOT_TAKEN)
    short = clipped_event(replace(event, additions=additions), "it could not be recorded whole")
    return short and as_late(short, went_ahead=False)


def clipped_event(event: GovernanceEvent, why: str) -> GovernanceEvent | None:
    """The event without its long fields, or None if it has none. Its context stays, so that erasure finds it."""
    payload = _short_fields({name: value for name, value in event.payload.items() if name != "spans"})
    if "spans" in event.payload:
        payload["spans"] = [_short_fields(span) for span in event.spans]
    if "error" in payload and event.error_type and payload["error"] is _EMPTY["error"]:
        payload["error"] = {"type": str(event.error_type)[:_SHORT], "message": ""}
    given = event.additions
    lent = (given.prompt, given.args, given.answered_prompts, given.unanswered_prompts, given.earlier_results)
    if given.clipped == why or (payload == event.payload and _is_short((lent, given.other))):
        return None
    additions = replace(given, clipped=why, other={}, prompt=None, args=None, schema=None)
    additions.answered_prompts = additions.unanswered_prompts = additions.earlier_results = None
    additions.own_results = None
    return replace(event, payload=payload, additions=additions)


def bytes_held_by(event: GovernanceEvent) -> int:
    """Near enough to bound a queue by."""
    return sys.getsizeof(repr(event.to_wire()))


def _short_fields(fields: JsonObject) -> JsonObject:
    short = {name: _is_short(value) for name, value in fields.items()}
    return {
        name: value if short[name] else _EMPTY[name] for name, value in fields.items() if short[name] or name in _EMPTY
    }


def _is_short(value: object) -> bool:
    return len(repr(value)) < _SHORT
