"""One side of a connection, and the messages that the proxy writes itself."""

import contextlib
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import ErrorData, JSONRPCError, JSONRPCMessage, JSONRPCNotification, JSONRPCResponse, RequestId

Json = dict[str, Any]
# What every transport of the `mcp` package yields: a stream to read, and one to write.
Streams = tuple[Any, Any]
Answer = JSONRPCResponse | JSONRPCError


class Peer:
    def __init__(self, streams: Streams) -> None:
        self._incoming, self._outgoing = streams

    async def receive(self) -> JSONRPCMessage | Exception | None:
        """The next message, why it could not be read, or None at the end."""
        try:
            item: SessionMessage | Exception = await self._incoming.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            return None
        return item if isinstance(item, Exception) else item.message

    async def send(self, message: JSONRPCMessage) -> None:
        # That a peer has gone is learnt in one place, by reading from it.
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._outgoing.send(SessionMessage(message))


def id_key(request_id: object) -> str:
    """Some peers take 1 and "1" for the same id."""
    try:
        return str(int(str(request_id)))
    except ValueError:
        return str(request_id)


def object_at(value: Any, *path: str) -> Json:
    """The object at the end of the path, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def notification(method: str, params: Json) -> JSONRPCNotification:
    return JSONRPCNotification(jsonrpc="2.0", method=method, params=params)


def response(request_id: RequestId, result: Json) -> JSONRPCResponse:
    return JSONRPCResponse(jsonrpc="2.0", id=request_id, result=result)


def error(request_id: RequestId | None, code: int, text: str) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=request_id, error=ErrorData(code=code, message=text))


def error_result(text: str) -> Json:
    # The newest protocol requires `resultType`, and the older ones allow any extra field.
    return {"content": [{"type": "text", "text": text}], "isError": True, "resultType": "complete"}
