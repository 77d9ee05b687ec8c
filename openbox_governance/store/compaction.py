"""A record's body as it is stored: without the fields that its own row and its run's row hold.

A record's digest covers the whole body, so what is left out is as much in the chain as the rest. It is taken only from
columns that never change, and that no erasure removes apart from the record. Context is not among them, since it is
erased record by record. A run's first record is stored whole.
"""

import re
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple

# A stored body begins with `"omits"`, which has a bit for each of these fields of its event, and one for `identity`.
# Stores hold these numbers and the text that `whole` makes of them, so neither may ever change.
_FIELDS = ("source", "workflow_id", "run_id", "workflow_type", "activity_id", "activity_type")
_IDENTITY = 1 << len(_FIELDS)
_SOURCE = "workflow-telemetry"
_BEGINNING = re.compile(r'\{"omits":([0-9]{1,3}),"event":\{')
_MEMBERS = [[(at, f'"{name}":') for at, name in enumerate(_FIELDS) if omits >> at & 1] for omits in range(_IDENTITY)]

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
    event, omits, bit = dict(body["event"]), 0, 1
    for field, value in zip(_FIELDS, _values(run_id, event_key, name, run), strict=True):
        if value and event.get(field) == value:
            del event[field]
            omits |= bit
        bit <<= 1
    if not event:
        return body
    stored: dict[str, Any] = {"omits": omits, "event": event} | body
    stored["event"] = event
    if stored.get("identity") == run.identity:
        del stored["identity"]
        stored["omits"] |= _IDENTITY
    return stored


def is_compact(text: object) -> bool:
    return isinstance(text, str) and _BEGINNING.match(text) is not None


def whole(text: str, run_id: str, event_key: str, name: str | None, run: RunNames) -> str:
    """The text that the record's digest covers. A body that was stored whole is returned as it is."""
    if not isinstance(text, str) or (found := _BEGINNING.match(text)) is None or int(found[1]) >= 2 * _IDENTITY:
        return text
    omits, values = int(found[1]), _values(str(run_id), str(event_key), str(name), run)
    members = "".join([f"{member}{encode_basestring_ascii(values[at])}," for at, member in _MEMBERS[omits % _IDENTITY]])
    identity = f'"identity":{encode_basestring_ascii(run.identity)},' if omits & _IDENTITY else ""
    return f'{{{identity}"event":{{{members}{text[found.end() :]}'


def _values(run_id: str, event_key: str, name: str | None, run: RunNames) -> tuple[str, ...]:
    """One for each of `_FIELDS`. The second word of an activity's key is its id."""
    activity_id = event_key.partition(" ")[2].partition(" ")[0]
    return _SOURCE, run.workflow_id, run_id, run.agent, activity_id, name or ""
