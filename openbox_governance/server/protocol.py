"""The v1 routes that every OpenBox SDK uses."""

from openbox_core.client import APPROVAL_PATH, AUTH_VALIDATE_PATH, EVALUATE_PATH
from starlette.requests import Request
from starlette.responses import Response

from ..protocol.batches import BATCH_HEADER
from ..protocol.polls import write_status
from ..protocol.reading import sent_by
from ..protocol.values import JsonObject
from ..store.keys import Key
from ..store.runs import owner_of
from . import batches
from .bodies import QUICK_BYTES, as_json, parse_object, read_body
from .models import EventBody, KeyReply, PollBody, PollReply, VerdictReply
from .routing import ApiRoute
from .service import Refused, Service

_TAKES_BATCHES = (BATCH_HEADER.encode(), b"1")


async def validate(key: Key) -> Response:
    """Check an agent's key."""
    said = "The key is valid."
    reply = KeyReply(valid=True, active=True, agent_id=key.id, agent_name=key.name, environment="live", message=said)
    return _offering_batches(reply)


async def evaluate(request: Request, service: Service, key: Key) -> Response:
    """Judge and record one event. A repeated event gets its stored verdict."""
    # `EventBody` only documents the event. Other SDKs send other shapes, and the protocol's reader takes them all.
    body, owner = await read_body(request), _owner(key)

    def event() -> JsonObject:
        return sent_by(parse_object(body), request.headers.get("x-openbox-sdk-version", "unknown"))

    if len(body) < QUICK_BYTES:
        return _offering_batches(await service.verdict(event(), owner, len(body), request.is_disconnected))
    return await service.large_verdict(event, _offering_batches, owner, len(body), request.is_disconnected)


async def poll(service: Service, key: Key, body: PollBody) -> JsonObject:
    """Ask whether a person has decided."""
    status = await service.poll(body.run_id, body.activity_id, _owner(key))
    if status is None:
        raise Refused(404, "not_found", "There is no request for approval under these ids.")
    return write_status(status)


def _offering_batches(content: object) -> Response:
    response = as_json(content)
    response.raw_headers.append(_TAKES_BATCHES)
    return response


def _owner(key: Key) -> str:
    return owner_of(key.name)


ROUTES = [
    ApiRoute("POST", EVALUATE_PATH, evaluate, ["agent"], "The verdict.", body=EventBody, reply=VerdictReply),
    ApiRoute("POST", APPROVAL_PATH, poll, ["agent"], "Where it stands.", reply=PollReply),
    ApiRoute("GET", AUTH_VALIDATE_PATH, validate, ["agent"], "The key is valid.", reply=KeyReply),
    batches.ROUTE,
]
