"""Hooks on redis-py, blocking and asyncio.

The gate is where a connection sends its bytes, which every client, pipeline, cluster and subscription passes. A
pipeline is sent in one piece, so all of its commands are judged before any goes. Host rules judge the server too,
once in each tool call, whether the connection is new or comes from a pool.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from ...blocking import block_on
from ...operations.redis import command_text
from ...run.context import Binding
from ...run.frames import current_frame
from ...run.operation import Operation, activities_for
from ...run.row import Row
from ..http.sockets import accounted_for, connection_to
from ..patches import Function, Patches
from .query import Query, operation_of

# Commands in Redis's protocol, whole or in pieces.
_Packed = str | bytes | Iterable[bytes]

# Like a rollback, these must work after a refusal too.
_CLEAN_UP = {b"DISCARD", b"UNWATCH", b"UNSUBSCRIBE", b"PUNSUBSCRIBE", b"SUNSUBSCRIBE"}
_SUBSCRIBERS_HEALTH_CHECK = [b"PING", b"redis-py-health-check"]
# The driver sends these itself, while a connection signs in or checks its health.
_SET_UP = {b"AUTH", b"HELLO", b"CLIENT", b"SELECT", b"PING"}

# The connection that is signing in or checking its health now.
_setting_up: ContextVar[object] = ContextVar("openbox_redis_setting_up", default=None)
# The operations that a client's call has sent. They end with the call, so that the record has the server's error.
_awaiting_reply: ContextVar[list[Operation] | None] = ContextVar("openbox_redis_awaiting_reply", default=None)
# The servers that host rules have allowed, for each tool call.
_servers_passed: WeakKeyDictionary[Row, set[tuple[str, int]]] = WeakKeyDictionary()


def install_on_connections(patches: Patches, module: ModuleType) -> None:
    base = getattr(module, "AbstractConnection", module.Connection)
    patches.wrap(base, "send_packed_command", _gate)
    patches.wrap(module.Connection, "_connect", _gate_connect)
    for name in ("on_connect", "on_connect_check_health", "check_health"):
        if hasattr(base, name):
            patches.wrap(base, name, partial(_within, partial(Binding, _setting_up)))


def install_on_clients(patches: Patches, module: ModuleType) -> None:
    for owner, name in (
        (module.Redis, "execute_command"),
        (module.Pipeline, "immediate_execute_command"),
        (module.Pipeline, "execute"),
    ):
        patches.wrap(owner, name, partial(_within, lambda _: _until_replied()))


def _within(scope_for: Callable[[object], AbstractContextManager[object]], original: Function) -> Function:
    def scope(owner: object) -> AbstractContextManager[object]:
        return nullcontext() if current_frame.get() is None else scope_for(owner)

    def blocking(self: object, /, *args: Any, **kwargs: Any) -> Any:
        with scope(self):
            return original(self, *args, **kwargs)

    async def awaited(self: object, /, *args: Any, **kwargs: Any) -> Any:
        with scope(self):
            return await original(self, *args, **kwargs)

    return awaited if inspect.iscoroutinefunction(original) else blocking


@contextmanager
def _until_replied() -> Iterator[None]:
    operations: list[Operation] = []
    with Binding(_awaiting_reply, operations), _closing_on_error(operations):
        yield
    for operation in operations:
        operation.close()


@contextmanager
def _closing_on_error(operations: list[Operation]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        for operation in operations:
            operation.close(error)
        raise


def _gate_connect(original: Function) -> Function:
    def blocking(self: object) -> object:
        if current_frame.get() is not None:
            block_on(_pass_server(self, activities_for("http")))
        with accounted_for():
            return original(self)

    async def awaited(self: object) -> object:
        await _pass_server(self, activities_for("http"))
        with accounted_for():
            return await original(self)

    return awaited if inspect.iscoroutinefunction(original) else blocking


def _gate(original: Function) -> Function:
    def blocking(self: object, command: _Packed, *args: Any, **kwargs: Any) -> Any:
        command, operations = _operations(self, command)
        if not operations:
            return original(self, command, *args, **kwargs)
        with _sending(operations):
            block_on(_pass(self, activities_for("http"), operations))
            return original(self, command, *args, **kwargs)

    async def awaited(self: object, command: _Packed, *args: Any, **kwargs: Any) -> Any:
        command, operations = _operations(self, command)
        if not operations:
            return await original(self, command, *args, **kwargs)
        with _sending(operations):
            await _pass(self, activities_for("http"), operations)
            return await original(self, command, *args, **kwargs)

    return awaited if inspect.iscoroutinefunction(original) else blocking


@contextmanager
def _sending(operations: list[Operation]) -> Iterator[None]:
    with _closing_on_error(operations):
        yield
    if (awaiting := _awaiting_reply.get()) is not None:
        awaiting.extend(operations)
    else:
        for operation in operations:
            operation.close()


async def _pass(connection: object, host_watchers: list[Row], operations: list[Operation]) -> None:
    await _pass_server(connection, host_watchers)
    for operation in operations:
        await operation.open()


async def _pass_server(connection: Any, activities: list[Row]) -> None:
    if not hasattr(connection, "host"):
        return  # a Unix socket
    server = connection.host, connection.port
    if unasked := [activity for activity in activities if server not in _servers_passed.get(activity, ())]:
        (await connection_to(unasked, *server).open()).close()
        for activity in unasked:
            _servers_passed.setdefault(activity, set()).add(server)


def _operations(connection: Any, packed: _Packed) -> tuple[_Packed, list[Operation]]:
    """The bytes to send, since reading `packed` may use it up, and one operation for each verb in them."""
    if current_frame.get() is None:
        return packed, []
    packed = [packed.encode()] if isinstance(packed, str) else [packed] if isinstance(packed, bytes) else list(packed)
    commands = _to_judge(b"".join(packed), _CLEAN_UP | _SET_UP if _setting_up.get() is connection else _CLEAN_UP)
    if commands == [] or not (activities := activities_for("db")):
        return packed, []
    if commands is None:
        # The commands cannot be read, so a rule that reads the statement refuses them.
        return packed, [Operation(activities, "db", "redis", db_system="redis")]
    by_verb: dict[str, list[str]] = {}
    for line in map(command_text, commands):
        by_verb.setdefault(line.partition(" ")[0], []).append(line)
    host = getattr(connection, "host", None) or getattr(connection, "path", None)
    where = str(connection.db), host, getattr(connection, "port", None)
    return packed, [
        operation_of(activities, verb, Query("redis", "\n".join(lines), *where)) for verb, lines in by_verb.items()
    ]


def _to_judge(data: bytes, exempt: set[bytes]) -> list[list[bytes]] | None:
    """None if the bytes are not whole commands."""
    try:
        commands = list(_unpacked(data))
    except ValueError:
        return None
    if commands[:1] == [[b"MULTI"]] and commands[-1] == [b"EXEC"]:
        commands = commands[1:-1]  # a pipeline adds these itself, as a SQL driver adds BEGIN and COMMIT
    return [words for words in commands if words[0].upper() not in exempt and words != _SUBSCRIBERS_HEALTH_CHECK]


def _unpacked(data: bytes) -> Iterator[list[bytes]]:
    """In Redis's protocol a command is `*COUNT`, and then `$LENGTH` and the bytes of each word, a line each."""
    at = 0

    def number(mark: bytes, least: int) -> int:
        nonlocal at
        end = data.index(b"\r\n", at)
        if not data.startswith(mark, at) or (found := int(data[at + 1 : end])) < least:
            raise ValueError
        at = end + 2
        return found

    while at < len(data):
        words = []
        for _ in range(number(b"*", 1)):
            length = number(b"$", 0)
            words.append(data[at : at + length])
            at += length + 2
        if at > len(data):
            raise ValueError
        yield words
