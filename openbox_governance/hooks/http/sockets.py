"""A TCP connection that no HTTP request accounts for. It is judged as CONNECT, so a host rule covers it."""

import socket
import sys
from asyncio import BaseEventLoop
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any

from ...run.activity import Activity
from ...run.context import Binding
from ...run.operation import Operation, activities_for
from ..patches import Patches
from .request import Peer, request, text

# These SQL drivers have hooks, so their work is for `db` rules. Any other driver's connection is judged here.
_DRIVERS = frozenset({"asyncpg", "psycopg", "pymysql"})

_accounted: ContextVar[bool] = ContextVar("openbox_connection_accounted_for", default=False)


def accounted_for() -> Binding[bool]:
    """Connections made in this scope belong to work that is judged elsewhere."""
    return Binding(_accounted, True)


def install(patches: Patches) -> None:
    def on_sockets(module: Any) -> None:
        # The upper layers know the host by name. The lower ones often get only its address.
        patches.wrap(module, "create_connection", partial(_blocking, lambda address, *_, **__: address))
        patches.wrap(module.socket, "connect", partial(_blocking, _tcp))
        patches.wrap(module.socket, "connect_ex", partial(_blocking, _tcp))

    on_sockets(socket)
    # gevent may patch later, and then its own take the place of those.
    patches.when_imported("gevent.socket", on_sockets)
    patches.wrap(BaseEventLoop, "create_connection", partial(_awaited, _host_and_port))
    patches.wrap(BaseSelectorEventLoop, "sock_connect", partial(_awaited, lambda _, sock, address: _tcp(sock, address)))


def _tcp(sock: socket.socket, address: Any) -> Any:
    return address if sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM else None


def _host_and_port(loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **_: Any) -> Any:
    return None if host is None and port is None else (host, port)


def _blocking(address_in: Callable[..., Any], original: Any) -> Any:
    def connect(*args: Any, **kwargs: Any) -> Any:
        if (
            not (activities := activities_for("http"))
            or (scope := _scope(activities, address_in(*args, **kwargs))) is None
        ):
            return original(*args, **kwargs)
        with scope:
            return original(*args, **kwargs)

    return connect


def _awaited(address_in: Callable[..., Any], original: Any) -> Any:
    # Not async: the caller must be on the stack, and it may hand the coroutine to another task.
    def connect(*args: Any, **kwargs: Any) -> Any:
        if (
            not (activities := activities_for("http"))
            or (scope := _scope(activities, address_in(*args, **kwargs))) is None
        ):
            return original(*args, **kwargs)
        return _within(scope, partial(original, *args, **kwargs))

    return connect


async def _within(scope: AbstractAsyncContextManager[Any], connect: Callable[[], Any]) -> Any:
    async with scope:
        return await connect()


def _scope(activities: list[Activity], address: Any) -> Operation | Binding[bool] | None:
    if address is None or _accounted.get():
        return None
    if _for_a_driver_or_loop():
        return accounted_for()
    return connection_to(activities, *address[:2])


def connection_to(activities: list[Activity], host: Any, port: Any) -> Operation:
    number = int(port) if text(port).isdecimal() else None  # it may be the name of a service
    return request(activities, "CONNECT", Peer("tcp", text(host or "localhost"), number), "")


def _for_a_driver_or_loop() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        # On Windows an event loop wakes itself through a pair of TCP sockets.
        if package in _DRIVERS or (package == "socket" and frame.f_code.co_name.endswith("socketpair")):
            return True
        frame = frame.f_back
    return False
