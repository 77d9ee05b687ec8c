"""Describes an HTTP request as an operation, from the host and target that the library will really use."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from ...protocol.urls import plain_host, url_of
from ...run.operation import Operation
from ...run.row import Row

Headers = Iterable[tuple[str | bytes, str | bytes]]

# Any other header may hold a credential.
_HARMLESS = frozenset({"accept", "content-encoding", "content-length", "content-type", "retry-after", "user-agent"})
_ABSOLUTE = re.compile(r"([a-z][a-z\d+.-]*://[^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a connection leads. With `forwards` it may be a proxy, and an absolute URL names the real host."""

    scheme: str
    host: str
    port: int | None
    forwards: bool = False


def request(
    activities: list[Row],
    method: str | bytes,
    destination: Destination,
    target: str | bytes,
    headers: Headers = (),
) -> Operation:
    method, target = text(method).upper(), text(target)
    if absolute := _ABSOLUTE.match(target):
        target = absolute[2]
        if destination.forwards:
            destination = _named(absolute[1])
    elif method == "CONNECT" and target[:1] not in ("", "/"):
        destination, target = _named(f"tcp://{target}"), ""
    host = plain_host(destination.host)
    url = url_of(destination.scheme, host, destination.port, target)
    return Operation(
        activities, "http", f"{method} {host}", http_method=method, http_url=url, request_headers=_harmless(headers)
    )


def answered(operation: Operation, status: int, headers: Headers) -> None:
    """Note the response, for the operation's completion."""
    operation.result.update(http_status_code=status, response_headers=_harmless(headers))


def text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes | bytearray) else str(value)


def _named(origin: str) -> Destination:
    parts = urlsplit(origin)
    return Destination(parts.scheme, parts.hostname or "", parts.port)


def _harmless(headers: Headers) -> dict[str, str]:
    return {name: text(value) for key, value in headers if (name := text(key).lower()) in _HARMLESS}
