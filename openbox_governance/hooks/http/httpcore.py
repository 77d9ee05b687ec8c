"""httpcore and httpcore2, which carry httpx and httpx2."""

from types import ModuleType
from typing import Any

from ...run.activity import Activity
from ...run.operation import Operation, activities_for
from ..patches import Patches
from .request import Peer, answered, request, text


def install(patches: Patches, module: ModuleType) -> None:
    # The proxies are pools, and a pool is given the real target.
    for name in ("ConnectionPool", "HTTPConnection", "HTTP11Connection", "HTTP2Connection"):
        for owner, method, wrapper in (
            (getattr(module, name), "handle_request", _blocking),
            (getattr(module, f"Async{name}"), "handle_async_request", _awaited),
        ):
            if hasattr(owner, method):  # without h2, the HTTP/2 classes are placeholders
                patches.wrap(owner, method, wrapper)


def _blocking(original: Any) -> Any:
    def handle(self: Any, request: Any) -> Any:
        if not (activities := activities_for("http")):
            return original(self, request)
        with _operation(activities, request) as operation:
            response = original(self, request)
            answered(operation, response.status, response.headers)
            return response

    return handle


def _awaited(original: Any) -> Any:
    async def handle(self: Any, request: Any) -> Any:
        if not (activities := activities_for("http")):
            return await original(self, request)
        async with _operation(activities, request) as operation:
            response = await original(self, request)
            answered(operation, response.status, response.headers)
            return response

    return handle


def _operation(activities: list[Activity], sent: Any) -> Operation:
    url = sent.url
    return request(activities, sent.method, Peer(text(url.scheme), text(url.host), url.port), url.target, sent.headers)
