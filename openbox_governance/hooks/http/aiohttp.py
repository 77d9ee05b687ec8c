"""Hooks on aiohttp, through a middleware. It runs for each redirect, before a connection is taken."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

from ...run.operation import activities_for
from ..patches import Function, Patches
from .request import Destination, answered, request

if TYPE_CHECKING:
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession


def install(patches: Patches, module: ModuleType) -> None:
    if hasattr(module, "ClientMiddlewareType"):  # before 3.12, only the hook on sockets applies
        patches.wrap(module.ClientSession, "_request", _with_middleware)


def _with_middleware(original: Function) -> Function:
    async def send(self: "ClientSession", *args: Any, **kwargs: Any) -> Any:
        if activities_for("http"):
            theirs = kwargs.get("middlewares")
            # Ours is the last, so it sees the request as the others leave it.
            kwargs["middlewares"] = (*((self._middlewares or ()) if theirs is None else theirs), _judge)
        return await original(self, *args, **kwargs)

    return send


async def _judge(sent: "ClientRequest", handler: "ClientHandlerType") -> "ClientResponse":
    url = sent.url
    destination = Destination(url.scheme, url.raw_host or "", url.port)
    async with request(
        activities_for("http"), sent.method, destination, url.raw_path_qs, sent.headers.items()
    ) as operation:
        response = await handler(sent)
        answered(operation, response.status, response.headers.items())
        return response
