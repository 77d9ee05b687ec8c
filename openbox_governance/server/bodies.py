"""A request's body, within limits."""

import json
import math
from typing import Any

from starlette.requests import Request

from .service import Refused

MAX_BYTES = 10 * 1024 * 1024
MAX_DEPTH = 64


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


def parse_object(body: bytes) -> dict[str, Any]:
    """Whatever the Content-Type says, since some clients send none."""
    try:
        # NaN and 1e999 fit no record. As text each fails every numeric comparison, which refuses the action.
        parsed = json.loads(body, parse_constant=str, parse_float=_finite)
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        raise Refused(400, "bad_json", "The body is not JSON.") from None
    if not isinstance(parsed, dict):
        raise Refused(400, "bad_json", "The body must be a JSON object.")
    if body.count(b"[") + body.count(b"{") > MAX_DEPTH and _is_too_deep(parsed):
        raise _too_deep()
    return parsed


def _too_large(limit: int) -> Refused:
    return Refused(413, "too_large", f"The body is over {limit:,} bytes. Send less.")


def _too_deep() -> Refused:
    return Refused(400, "too_deep", f"The body is nested more than {MAX_DEPTH} levels deep.")


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (child for each in level for child in (each.values() if isinstance(each, dict) else each))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True
