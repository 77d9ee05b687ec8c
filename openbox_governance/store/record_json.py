"""A record's body as JSON text."""

import contextlib
import json
import marshal
from typing import Any

import orjson

_SMALL_BYTES = 32 * 1024


def encode_body(body: dict[str, Any]) -> str:
    """orjson reserves many times a text's size, and crashes the process if it cannot. So it gets only small bodies."""
    with contextlib.suppress(TypeError, ValueError):  # a huge integer, a lone surrogate, or a subclass
        if len(marshal.dumps(body, 2)) < _SMALL_BYTES:  # the quickest way to weigh it
            return orjson.dumps(body).decode()
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    # This writes a lone surrogate as JSON's own escape for it.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
