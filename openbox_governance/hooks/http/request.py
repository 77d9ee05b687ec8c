"""A request, in the parts that a library will really use, as an operation."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ...protocol.urls import plain_host, url_of
from ...run.activity import Activity
from ...run.operation import Operation

Headers = Iterable[tuple[Any, Any]]

# Any other header may hold a credential.
_HARMLESS = frozenset({"accept", "content-encoding", "content-length", "content-type", "retry-after", "user-agent"})
_ABSOLUTE = re.compile(r"([a-z][a-z\d+.-]*://[^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Peer:
    """Where a connection leads. One that `forwards` is a proxy if the request names another place."""

    scheme: str
    host: str
    port: int | None
    forwards: bool = False


def request(activities: list[Activity], method: Any, peer: Peer, target: Any, headers: Headers = ()) -> Operation:
    method, target = text(method).upper(), text(target)
    if absolute := _ABSOLUTE.match(target):
        target = absolute[2]
        if peer.forwards:
            peer = _named(absolute[1])
    elif method == "CONNECT" and target[:1] not in ("", "/"):
        peer, target = _named(f"tcp://{target}"), ""
    host = plain_host(peer.host)
    url = url_of(peer.scheme, host, peer.port, target)
    return Operation(
        activities, "http", f"{method} {host}", http_method=method, http_url=url, request_headers=_harmless(headers)
    )


def answered(operation: Operation, status: int, headers: Headers) -> None:
    operation.result.update(http_status_code=status, response_headers=_harmless(headers))


def text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes | bytearray) else str(value)


def _named(origin: str) -> Peer:
    parts = urlsplit(origin)
    return Peer(parts.scheme, parts.hostname or "", parts.port)


def _harmless(headers: Headers) -> dict[str, str]:
    return {name: text(value) for key, value in headers if (name := text(key).lower()) in _HARMLESS}
