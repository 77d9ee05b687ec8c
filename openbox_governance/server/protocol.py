"""The v1 routes that every OpenBox SDK uses."""

import json
from datetime import datetime
from typing import Any

from openbox_core.client import APPROVAL_PATH, AUTH_VALIDATE_PATH, EVALUATE_PATH
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..protocol.polls import write_status
from ..protocol.reading import read_poll, sent_by
from ..store.keys import Key
from .bodies import parse_object, read_body
from .service import Refused, service_of

# Parsing and scanning more than this would keep other requests waiting.
_QUICK_BYTES = 32 * 1024
# In ASCII, which a lone surrogate in an agent's text cannot break.
_encode = json.JSONEncoder(default=datetime.isoformat).encode


def as_json(content: Any, status: int = 200) -> Response:
    return Response(_encode(content), status, {"cache-control": "no-store"}, "application/json")


async def validate(request: Request) -> Response:
    key = await service_of(request).caller(request, "agent")
    about = {"agent_id": key.id, "agent_name": key.name, "environment": "live"}
    return as_json({"valid": True, "active": True, **about, "message": "The key is valid."})


async def evaluate(request: Request) -> Response:
    service = service_of(request)
    owner = _owner(await service.caller(request, "agent"))
    body = await read_body(request)
    is_quick = len(body) < _QUICK_BYTES
    event = parse_object(body) if is_quick else await service.slow(parse_object, body)
    event = sent_by(event, request.headers.get("x-openbox-sdk-version", "unknown"))
    return as_json(
        await (service.verdict(event, owner, len(body)) if is_quick else service.verdict_alone(event, owner))
    )


async def poll(request: Request) -> Response:
    service = service_of(request)
    owner = _owner(await service.caller(request, "agent"))
    ids = parse_object(await read_body(request, _QUICK_BYTES))
    status = await service.poll(*read_poll(ids), owner)
    if status is None:
        raise Refused(404, "not_found", "There is no request for approval under these ids.")
    return as_json(write_status(status))


def _owner(key: Key) -> str:
    return f"key {key.name}"


ROUTES = [
    Route(EVALUATE_PATH, evaluate, methods=["POST"]),
    Route(APPROVAL_PATH, poll, methods=["POST"]),
    Route(AUTH_VALIDATE_PATH, validate),
]
