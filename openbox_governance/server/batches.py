"""The route that takes several events in one request."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from ..protocol.batches import BATCH_PATH, MAX_BYTES, MAX_EVENTS
from ..protocol.reading import BadEvent, may_be_model_call, sent_by
from ..protocol.values import JsonObject
from ..store import StoreError
from ..store.keys import Key
from ..store.runs import owner_of
from .bodies import as_json, parse_object, read_body
from .models import Body, EventBody, VerdictReply
from .routing import ApiRoute
from .service import Refused, Service

log = logging.getLogger("openbox_governance")

# After this long no further event is begun, so that a slow store does not cost the client the verdicts so far.
SECONDS = 1.0


class BatchBody(Body):
    """Up to 32 KB of events."""

    events: list[EventBody] = Field(min_length=1, max_length=MAX_EVENTS)


class BatchReply(BaseModel):
    """The verdicts, in the order of the events."""

    verdicts: list[VerdictReply] = Field(
        description="It stops short at an event that was not judged. Send that one alone to learn why, then the rest."
    )


async def evaluate_batch(request: Request, service: Service, key: Key) -> Response:
    """Judge and record events in order, each as if it had come alone."""
    body = await read_body(request, MAX_BYTES)
    events = parse_object(body).get("events")
    if not isinstance(events, list) or not 0 < len(events) <= MAX_EVENTS:
        raise Refused(400, "bad_request", f"'events' must be a list of 1 to {MAX_EVENTS} events.")
    sdk, owner = request.headers.get("x-openbox-sdk-version", "unknown"), owner_of(key.name)
    size, ends_at = len(body) // len(events), time.monotonic() + SECONDS
    verdicts: list[JsonObject] = []
    try:
        for part in _parts(sent_by(event, sdk) for event in _admitted(events, service, key)):
            if verdicts and time.monotonic() > ends_at:
                break
            if len(part) > 1:
                # Whatever failed, each event meets it again alone. If the commit was kept, they count once.
                with contextlib.suppress(Exception):
                    verdicts += await service.verdicts_in_group(part, owner, size * len(part))
                    continue
            for event in part:
                if verdicts and time.monotonic() > ends_at:
                    break
                verdicts.append(await service.verdict(event, owner, size, request.is_disconnected))
    except (BadEvent, Refused, StoreError):
        pass
    except Exception as fault:
        service.log_limit.error(log, f"An event in a batch met a fault in the server: {type(fault).__name__}.")
    return as_json({"verdicts": verdicts})


def _admitted(events: list[object], service: Service, key: Key) -> Iterator[JsonObject]:
    """Up to the first that is no object, or is past the rate limit. The request itself has paid for one."""
    for place, event in enumerate(events):
        if not isinstance(event, dict) or (place and service.throttle(key)):
            return
        yield event


def _parts(events: Iterable[JsonObject]) -> Iterator[list[JsonObject]]:
    """Neighbours that can share a commit. They are of one run, so that it locks one lane."""
    for _, of_run in itertools.groupby(events, lambda event: event.get("run_id")):
        part: list[JsonObject] = []
        for event in of_run:
            # Its start is looked up before the transaction begins.
            if may_be_model_call(event) and any(each.get("activity_id") == event.get("activity_id") for each in part):
                yield part
                part = []
            part.append(event)
        yield part


ROUTE = ApiRoute("POST", BATCH_PATH, evaluate_batch, ["agent"], "The verdicts.", body=BatchBody, reply=BatchReply)
