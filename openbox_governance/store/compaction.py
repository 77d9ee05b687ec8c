"""A record's body as it is stored: without the fields that its own row and its run's row hold.

A record's digest covers the whole body, so what is left out is as much in the chain as the rest. It is taken only from
columns that never change, and that no erasure removes apart from the record. Context is not among them, since it is
erased record by record. A run's first record is stored whole.
"""

import functools
import re
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple

# A stored body begins with `"omits"`, which has a bit for each of these fields of its event, and one for `identity`.
# Stores hold these numbers and the text that `whole` makes of them, so neither may ever change.
_FIELDS = ("source", "workflow_id", "run_id", "workflow_type", "activity_id", "activity_type")
_ACTIVITY_ID, _ACTIVITY_TYPE, _IDENTITY = 16, 32, 64
_SOURCE = "workflow-telemetry"
_BEGINNING = re.compile(r'\{"omits":([0-9]{1,3}),"event":\{')
_PLACES = tuple((field, at, 1 << at) for at, field in enumerate(_FIELDS))

# For a query on `records`: the `RunNames` of each one's run, as `names_in` reads them. None holds a line break.
RUN_NAMES = "(SELECT workflow_id || '\n' || agent || '\n' || identity FROM runs WHERE runs.run_id = records.run_id)"


class RunNames(NamedTuple):
    workflow_id: str
    agent: str
    identity: str


# What is known of a run whose row has been removed. Its records can still be read, and no longer have their digests.
UNKNOWN_RUN = RunNames("", "", "")


def names_in(text: object) -> RunNames:
    parts = text.split("\n") if isinstance(text, str) else ()
    return RunNames(*parts) if len(parts) == len(UNKNOWN_RUN) else UNKNOWN_RUN


def compact(body: dict[str, Any], run_id: str, event_key: str, name: str | None, run: RunNames) -> dict[str, Any]:
    """The body to store, which must have an `event`. A field is left out only if `whole` gives it back as it was."""
    if "\n" in run.identity or "\n" in run.agent or "\n" in run.workflow_id:
        return body
    event, values, omits = body["event"].copy(), _values(run_id, event_key, name, run), 0
    for field, at, bit in _PLACES:
        if event.get(field) == values[at]:
            del event[field]
            omits |= bit
    if not event:
        return body
    stored: dict[str, Any] = {"omits": omits, "event": event, **body}
    stored["event"] = event
    if stored.get("identity") == run.identity:
        del stored["identity"]
        stored["omits"] |= _IDENTITY
    return stored


def is_compact(text: object) -> bool:
    return isinstance(text, str) and _BEGINNING.match(text) is not None


def whole(text: str, run_id: str, event_key: str, name: str | None, run: RunNames) -> str:
    """The text that the record's digest covers. A body that was stored whole is returned as it is."""
    if not isinstance(text, str) or (found := _BEGINNING.match(text)) is None:
        return text
    omits, activity_id = int(found[1]), _activity_id(str(event_key))
    beginning = _about_the_run(omits, run_id, run)
    if omits & _ACTIVITY_ID:
        beginning += f'"activity_id":{encode_basestring_ascii(activity_id)},'
    if omits & _ACTIVITY_TYPE:
        beginning += f'"activity_type":{encode_basestring_ascii(name or "")},'
    return beginning + text[found.end() :]


@functools.lru_cache(maxsize=1024)
def _about_the_run(omits: int, run_id: str, run: RunNames) -> str:
    values = _values(str(run_id), "", None, run)
    identity = f'"identity":{encode_basestring_ascii(run.identity)},' if omits & _IDENTITY else ""
    given = [(field, values[at]) for field, at, bit in _PLACES if omits & bit and bit < _ACTIVITY_ID]
    return f'{{{identity}"event":{{' + "".join(f'"{field}":{encode_basestring_ascii(value)},' for field, value in given)


def _values(run_id: str, event_key: str, name: str | None, run: RunNames) -> tuple[str, ...]:
    """One for each of `_FIELDS`."""
    return _SOURCE, run.workflow_id, run_id, run.agent, _activity_id(event_key), name or ""


def _activity_id(event_key: str) -> str:
    """It is the second word of an activity's key."""
    return event_key.partition(" ")[2].partition(" ")[0]
