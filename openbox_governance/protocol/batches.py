"""Several events in one request, which only our server takes.

The reply has a verdict for each of the first events, and stops short at one that the server did not judge. It says
nothing of why: that event is then sent alone, so a fault is told and handled in one way.
"""

import json
from collections.abc import Sequence

from .events import GovernanceEvent
from .values import JsonObject
from .verdicts import Verdict, read_verdict, unreadable

BATCH_PATH = "/api/v1/governance/batch"
# On the replies of a server that has that route.
BATCH_HEADER = "openbox-batch"
MAX_EVENTS = 64
# Of the whole body. The server reads no more than this on its event loop.
MAX_BYTES = 32 * 1024


def write_batch(events: Sequence[GovernanceEvent]) -> JsonObject:
    return {"events": [event.to_wire() for event in events]}


def bytes_in_batch(event: GovernanceEvent) -> int:
    """At least what it adds to a body. An event that cannot be written fits in none."""
    try:
        return len(json.dumps(event.to_wire())) + len('{"events": []}')
    except (TypeError, ValueError, RecursionError):
        return MAX_BYTES + 1


def read_verdicts(raw: object, events: int) -> list[Verdict]:
    verdicts = raw.get("verdicts") if isinstance(raw, dict) else None
    if not isinstance(verdicts, list) or len(verdicts) > events:
        raise unreadable(raw, "is not a list of verdicts for these events")
    return [read_verdict(each) for each in verdicts]
