"""Hooks on httpcore and httpcore2, through which httpx and httpx2 send."""

from types import ModuleType
from typing import TYPE_CHECKING

from ...run.operation import Operation, activities_for
from ...run.row import Row
from ..patches import Function, Patches
from .request import Destination, answered, request, text

if TYPE_CHECKING:
    from httpcore import Request


def install(patches: Patches, module: ModuleType) -> None:
    # The proxies are pools, and a pool is given the real target.
    for name in ("ConnectionPool", "HTTPConnection", "HTTP11Connection", "HTTP2Connection"):
        for owner, method, wrapper in (
            (getattr(module, name), "handle_request", _blocking),
            (getattr(module, f"Async{name}"), "handle_async_request", _awaited),
        ):
            if hasattr(owner, method):  # without h2, the HTTP/2 classes are placeholders
                patches.wrap(owner, method, wrapper)


def _blocking(original: Function) -> Function:
    def handle(self: object, request: "Request") -> object:
        if not (activities := activities_for("http")):
            return original(self, request)
        with _operation(activities, request) as operation:
            response = original(self, request)
            answered(operation, response.status, response.headers)
            return response

    return handle


def _awaited(original: Function) -> Function:
    async def handle(self: object, request: "Request") -> object:
        if not (activities := activities_for("http")):
            return await original(self, request)
        async with _operation(activities, request) as operation:
            response = await original(self, request)
            answered(operation, response.status, response.headers)
            return response

    return handle


def _operation(activities: list[Row], sent: "Request") -> Operation:
    url = sent.url
    return request(
        activities, sent.method, Destination(text(url.scheme), text(url.host), url.port), url.target, sent.headers
    )
