"""Hooks on TCP connections that belong to no hooked request. Each is judged as CONNECT, so host rules cover it."""

import socket
import sys
from asyncio import BaseEventLoop
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ...run.context import Binding
from ...run.operation import Operation, activities_for
from ...run.row import Row
from ..patches import Function, Patches
from .request import Destination, request, text

# These SQL drivers have hooks, so their work is for `db` rules. Any other driver's connection is judged here.
_DRIVERS = frozenset({"asyncpg", "psycopg", "pymysql"})

# A host and a port, which IPv6 follows with two more numbers.
Address = tuple[object, ...]

_accounted: ContextVar[bool] = ContextVar("openbox_connection_accounted_for", default=False)


def accounted_for() -> Binding[bool]:
    """Connections made in this scope belong to work that is judged elsewhere."""
    return Binding(_accounted, True)


def install(patches: Patches) -> None:
    def on_sockets(module: ModuleType) -> None:
        # The upper layers know the host by name. The lower ones often get only its address.
        patches.wrap(module, "create_connection", partial(_blocking, lambda address, *_, **__: address))
        patches.wrap(module.socket, "connect", partial(_blocking, _tcp))
        patches.wrap(module.socket, "connect_ex", partial(_blocking, _tcp))

    on_sockets(socket)
    # gevent may monkey-patch later, which replaces those functions with its own.
    patches.when_imported("gevent.socket", on_sockets)
    patches.wrap(BaseEventLoop, "create_connection", partial(_awaited, _host_and_port))
    patches.wrap(BaseSelectorEventLoop, "sock_connect", partial(_awaited, lambda _, sock, address: _tcp(sock, address)))


def _tcp(sock: socket.socket, address: Address) -> Address | None:
    return address if sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM else None


def _host_and_port(
    loop: object, protocol_factory: object, host: object = None, port: object = None, **_: object
) -> Address | None:
    return None if host is None and port is None else (host, port)


def _blocking(address_in: Callable[..., Address | None], original: Function) -> Function:
    def connect(*args: Any, **kwargs: Any) -> Any:
        if (
            not (activities := activities_for("http"))
            or (scope := _scope(activities, address_in(*args, **kwargs))) is None
        ):
            return original(*args, **kwargs)
        with scope:
            return original(*args, **kwargs)

    return connect


def _awaited(address_in: Callable[..., Address | None], original: Function) -> Function:
    # Not async: the caller must be on the stack, and it may hand the coroutine to another task.
    def connect(*args: Any, **kwargs: Any) -> Any:
        if (
            not (activities := activities_for("http"))
            or (scope := _scope(activities, address_in(*args, **kwargs))) is None
        ):
            return original(*args, **kwargs)
        return _within(scope, partial(original, *args, **kwargs))

    return connect


async def _within(scope: AbstractAsyncContextManager[object], connect: Callable[[], Awaitable[object]]) -> object:
    async with scope:
        return await connect()


def _scope(activities: list[Row], address: Address | None) -> Operation | Binding[bool] | None:
    if address is None or _accounted.get():
        return None
    if _for_a_driver_or_loop():
        return accounted_for()
    return connection_to(activities, *address[:2])


def connection_to(activities: list[Row], host: object, port: object) -> Operation:
    """A TCP connection as a CONNECT request."""
    number = int(text(port)) if text(port).isdecimal() else None  # it may be the name of a service
    return request(activities, "CONNECT", Destination("tcp", text(host or "localhost"), number), "")


def _for_a_driver_or_loop() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        # On Windows an event loop wakes itself through a pair of TCP sockets.
        if package in _DRIVERS or (package == "socket" and frame.f_code.co_name.endswith("socketpair")):
            return True
        frame = frame.f_back
    return False
