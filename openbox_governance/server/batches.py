"""The route that takes several events in one request."""

import logging
import time

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from ..protocol.batches import BATCH_PATH, MAX_BYTES, MAX_EVENTS
from ..protocol.reading import BadEvent, sent_by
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
    for event in events:
        # The request itself has paid for the first.
        if not isinstance(event, dict) or (verdicts and (time.monotonic() > ends_at or service.throttle(key))):
            break
        try:
            verdicts.append(await service.verdict(sent_by(event, sdk), owner, size, request.is_disconnected))
        except (BadEvent, Refused, StoreError):
            break
        except Exception as fault:
            service.log_limit.error(log, f"An event in a batch met a fault in the server: {type(fault).__name__}.")
            break
    return as_json({"verdicts": verdicts})


ROUTE = ApiRoute("POST", BATCH_PATH, evaluate_batch, ["agent"], "The verdicts.", body=BatchBody, reply=BatchReply)
