"""Repairs for valid JSON from a server that the `mcp` package's parser refuses."""

import codecs
import json
import re
from typing import Any

import pydantic_core
from mcp.types import PARSE_ERROR

from .messages import error

# The package reads a child's output itself. The name of an encoding is its one way to let us see a line first.
REPAIRING_UTF8 = "openbox_mcp_repairing_utf8"

_TOO_DEEP = (
    "The MCP server answered, but its answer is nested more than 200 levels deep and cannot be read. "
    "A tool that was called has run. Have the server send a flatter result."
)
# A pair and an escaped backslash are matched too, so that no part of either passes for a lone half.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]|[^"\[\]{}]+')


def repaired(text: str) -> str:
    """One message, with U+FFFD for half a surrogate pair. An answer that is too deep to read becomes an error."""
    if not _fault_in(text):
        return text
    text = _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], text)
    if "recursion limit" in _fault_in(text):
        outer = _outermost(text)
        if "method" not in outer and type(outer.get("id")) in (int, str):
            return error(outer["id"], PARSE_ERROR, _TOO_DEEP).model_dump_json(exclude_unset=True)
    return text


def _fault_in(text: str) -> str:
    try:
        pydantic_core.from_json(text)
    except ValueError as fault:
        return str(fault)
    return ""


def _outermost(text: str) -> dict[str, Any]:
    """The message's own fields, with null for each that nests. It does not recurse, so any depth will do."""
    depth, kept = 0, []
    for token in _TOKEN.findall(text):
        depth += token in ("[", "{")
        if depth <= 1:
            kept.append(token)
        elif depth == 2 and token in ("]", "}"):
            kept.append("null")
        depth -= token in ("]", "}")
    try:
        outer = json.loads("".join(kept))
    except ValueError:
        return {}
    return outer if isinstance(outer, dict) else {}


class Lines:
    """Gathers chunks of bytes into whole lines."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[str]:
        ended, newline, rest = chunk.rpartition(b"\n")
        lines = (self._pending + ended).decode(errors="replace").split("\n") if newline else []
        if newline:
            self._pending.clear()
        self._pending += rest
        return lines

    def rest(self) -> str:
        return self._pending.decode(errors="replace")


class _Decoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "replace") -> None:
        super().__init__(errors)
        self._lines = Lines()

    def decode(self, input: Any, final: bool = False) -> str:
        return "".join(repaired(line) + "\n" for line in self._lines.feed(bytes(input)))


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name != REPAIRING_UTF8:
        return None
    plain = codecs.lookup("utf-8")
    return codecs.CodecInfo(plain.encode, plain.decode, incrementaldecoder=_Decoder, name=name)


codecs.register(_find_codec)
