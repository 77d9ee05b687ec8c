"""JSON in and out: a request's body within its limits, validation by a model, and a reply."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel, RootModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response

from ..protocol.values import JsonObject
from .models import MAX_BYTES
from .service import Refused

MAX_DEPTH = 64
# Parsing and scanning more than this on the loop would keep other requests waiting.
QUICK_BYTES = 32 * 1024

Model = TypeVar("Model", bound=BaseModel)


async def read_body(request: Request, limit: int = MAX_BYTES) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 12 or int(declared) > limit):
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body)


def parse_object(body: bytes) -> JsonObject:
    """Parse a body as a JSON object, whatever the Content-Type says, since some clients send none.

    Pydantic's own parser would refuse a lone surrogate, which an agent's text may hold.
    """
    try:
        # NaN and 1e999 cannot be recorded as numbers. As text they fail any numeric comparison, so the rule blocks.
        parsed = _decode(body.decode(json.detect_encoding(body), "surrogatepass"))
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        raise Refused(400, "bad_json", "The body is not JSON.") from None
    if not isinstance(parsed, dict):
        raise Refused(400, "bad_json", "The body must be a JSON object.")
    if body.count(b"[") + body.count(b"{") > MAX_DEPTH and _is_too_deep(parsed):
        raise _too_deep()
    return parsed


def validated(model: type[Model], given: Mapping[str, object], status: int = 400, code: str = "bad_request") -> Model:
    """The values as a model. A refusal names the first field that is wrong, and never quotes a value."""
    try:
        return model.model_validate(given)
    except ValidationError as fault:
        first = fault.errors(include_input=False)[0]
        field = repr(first["loc"][0]) if first["loc"] else "A field's name"
        raise Refused(status, code, f"{field} is not valid. {first['msg']}.") from None


def as_json(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, {"cache-control": "no-store"}, "application/json")


def _plain(value: object) -> object:
    """One level of a model or a dataclass, as JSON data."""
    if isinstance(value, BaseModel):
        return value.root if isinstance(value, RootModel) else dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise TypeError(f"A reply cannot hold a {type(value).__name__}.")


# It writes ASCII. Pydantic's own writer writes UTF-8, and fails on a lone surrogate.
_encode = json.JSONEncoder(default=_plain).encode


def _too_large(limit: int) -> Refused:
    return Refused(413, "too_large", f"The body is over {limit:,} bytes. Send less.")


def _too_deep() -> Refused:
    return Refused(400, "too_deep", f"The body is nested more than {MAX_DEPTH} levels deep.")


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


# `json.loads` would build a decoder for each body.
_decode = json.JSONDecoder(parse_constant=str, parse_float=_finite).decode


def _is_too_deep(value: JsonObject) -> bool:
    level: list[JsonObject | list[object]] = [value]
    for _ in range(MAX_DEPTH):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True
