"""aiohttp, through a middleware: it runs for each redirect, before a connection is taken."""

from types import ModuleType
from typing import Any

from ...run.operation import activities_for
from ..patches import Patches
from .request import Peer, answered, request


def install(patches: Patches, module: ModuleType) -> None:
    if hasattr(module, "ClientMiddlewareType"):  # before 3.12, only the hook on sockets applies
        patches.wrap(module.ClientSession, "_request", _with_middleware)


def _with_middleware(original: Any) -> Any:
    async def send(self: Any, *args: Any, **kwargs: Any) -> Any:
        if activities_for("http"):
            theirs = kwargs.get("middlewares")
            # Ours is the last, so it sees the request as the others leave it.
            kwargs["middlewares"] = (*((self._middlewares or ()) if theirs is None else theirs), _judge)
        return await original(self, *args, **kwargs)

    return send


async def _judge(sent: Any, handler: Any) -> Any:
    url = sent.url
    peer = Peer(url.scheme, url.raw_host or "", url.port)
    async with request(activities_for("http"), sent.method, peer, url.raw_path_qs, sent.headers.items()) as operation:
        response = await handler(sent)
        answered(operation, response.status, response.headers.items())
        return response
