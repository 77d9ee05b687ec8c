"""JSON-RPC messages: those that the proxy writes, the requests that it can judge, and the results that it screens."""

import contextlib
import copy
import json
from collections.abc import Iterator
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import ErrorData, JSONRPCError, JSONRPCMessage, JSONRPCNotification, JSONRPCResponse, RequestId

from ..kit import Abandoned, ToolCall, ToolFailed

Json = dict[str, Any]
# What every transport of the `mcp` package yields: a stream to read, and one to write.
Streams = tuple[Any, Any]
RpcResponse = JSONRPCResponse | JSONRPCError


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


NO_TASKS = "The governing proxy cannot screen a result that comes later, as a task's does. Call the tool directly."
# It ends each error that stands in for an answer that was lost on the way.
MAY_HAVE_RUN = "A tool that was called may have run."

_FIELDS = ("name", "arguments", "task", "requestState", "inputResponses", "_meta")


def fault_in(params: Json) -> str | None:
    """Why the server might run something other than what the gate would see."""
    if not isinstance(params.get("name"), str) or not params["name"]:
        return '"name" must be the name of a tool.'
    if not isinstance(params.get("arguments"), dict | None):
        return '"arguments" must be an object.'
    if params.get("task") is not None:
        return NO_TASKS
    for key in params.keys() - _FIELDS:
        # Some JSON readers, such as Go's, match a field in any case.
        if _folded(key) in map(_folded, _FIELDS):
            return f'A server could take "{key}" for another field. Leave it out.'
    try:
        json.dumps(params.get("arguments"), allow_nan=False)
    except ValueError:
        return '"arguments" holds a number that is not finite.'
    return None


def forwarded(params: Json, args: Json, state: object) -> Json:
    """The client's request with the arguments that passed the gate, and the server's own `requestState`."""
    sent = copy.deepcopy({key: value for key, value in params.items() if key != "requestState"})
    if args or sent.get("arguments"):
        sent["arguments"] = args
    if state is not None:
        sent["requestState"] = state
    # A server that is not offered tasks gives its result at once.
    offered = object_at(sent, "_meta", "io.modelcontextprotocol/clientCapabilities", "extensions")
    offered.pop("io.modelcontextprotocol/tasks", None)
    return sent


def _folded(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "")


def set_result(call: ToolCall, answer: RpcResponse) -> None:
    """Give the call the server's response, as the policy is to see it."""
    if isinstance(answer, JSONRPCError):
        if answer.error.message.endswith(MAY_HAVE_RUN):
            call.failure = Abandoned("the server's answer was lost")
        else:
            call.failure = ToolFailed(f"the server answered with error {answer.error.code}")
        call.result = answer.error.model_dump(exclude_unset=True, exclude={"code"})
    elif _comes_later(answer.result):
        call.failure = Abandoned("the server put its result off, as for a task")
        call.result = error_result("The tool may be running, but its result comes later and cannot be screened.")
    else:
        call.failure = ToolFailed("the server marked its result as an error") if answer.result.get("isError") else None
        call.result = copy.deepcopy(answer.result)
        # Masking a run of digits in base64 would only break the file.
        for holder, key in _binary_fields(call.result):
            holder[key] = ""


def screened_response(request_id: RequestId, answer: RpcResponse, result: Any) -> RpcResponse:
    """The answer for the client, from what the policy left of the result."""
    if isinstance(answer, JSONRPCError):
        fault = ErrorData.model_validate({**result, "code": answer.error.code})
        return JSONRPCError(jsonrpc="2.0", id=request_id, error=fault)
    result = copy.deepcopy(result)
    if not _comes_later(answer.result):
        for (holder, key), (original, _) in zip(_binary_fields(result), _binary_fields(answer.result), strict=True):
            holder[key] = original[key]
    return response(request_id, result)


def _comes_later(result: Json) -> bool:
    return result.get("resultType") not in (None, "complete") or ("task" in result and "content" not in result)


def _binary_fields(result: Json) -> Iterator[tuple[Json, str]]:
    content = result.get("content")
    for block in map(object_at, content if isinstance(content, list) else ()):
        if block.get("type") in ("image", "audio") and "data" in block:
            yield block, "data"
        elif "blob" in (resource := object_at(block, "resource")):
            yield resource, "blob"
