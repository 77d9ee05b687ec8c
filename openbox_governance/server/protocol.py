"""The v1 routes that every OpenBox SDK uses."""

import json
from datetime import datetime
from typing import Any

from openbox_core.client import APPROVAL_PATH, AUTH_VALIDATE_PATH, EVALUATE_PATH
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..engine import Engine
from ..engine.incoming import text_in
from ..store.keys import ROLES, Key
from .bodies import parse_object, read_body
from .service import Refused, service_of

# Parsing and scanning more than this would keep other requests waiting.
_QUICK_BYTES = 32 * 1024


def as_json(content: Any, status: int = 200) -> Response:
    # In ASCII, which a lone surrogate in an agent's text cannot break.
    return Response(
        json.dumps(content, default=datetime.isoformat), status, {"cache-control": "no-store"}, "application/json"
    )


async def validate(request: Request) -> Response:
    key = await service_of(request).caller(request, *ROLES)
    if key.role != "agent":
        raise Refused(403, "forbidden", f"An agent needs a key with the role agent, not {key.role}.")
    about = {"agent_id": key.id, "agent_name": key.name, "environment": "live"}
    return as_json({"valid": True, "active": True, **about, "message": "The key is valid."})


async def evaluate(request: Request) -> Response:
    service = service_of(request)
    owner = _owner(await service.caller(request, "agent"))
    body = await read_body(request)
    run = service.quick if len(body) < _QUICK_BYTES else service.slow
    return as_json(await run(_verdict, service.engine, body, owner))


def _verdict(engine: Engine, body: bytes, owner: str) -> dict[str, Any]:
    event = parse_object(body)
    reply = engine.evaluate(event, owner)
    if approval_id := reply["metadata"].get("approval_id"):
        # The protocol has none of these, but the base SDK's adapter polls only by ids that it finds in the reply.
        reply |= {"approval_id": approval_id} | {name: event[name] for name in ("workflow_id", "run_id", "activity_id")}
    return reply


async def poll(request: Request) -> Response:
    service = service_of(request)
    owner = _owner(await service.caller(request, "agent"))
    ids = parse_object(await read_body(request, _QUICK_BYTES))
    reply = await service.quick(service.engine.poll, text_in(ids, "run_id"), text_in(ids, "activity_id"), owner)
    if reply is None:
        raise Refused(404, "not_found", "There is no request for approval under these ids.")
    return as_json(reply)


def _owner(key: Key) -> str:
    return f"key {key.name}"


ROUTES = [
    Route(EVALUATE_PATH, evaluate, methods=["POST"]),
    Route(APPROVAL_PATH, poll, methods=["POST"]),
    Route(AUTH_VALIDATE_PATH, validate),
]
