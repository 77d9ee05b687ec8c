"""One connection: tool calls go through the gate, and the rest goes straight across."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from typing import Any

from mcp import types
from pydantic import ValidationError

from ...governance import Governance
from ...observe import ApprovalDecided, ApprovalRequested
from .. import kit
from .messages import NO_TASKS, Peer, RpcResponse, Streams, error, fault_in, id_key, notification, object_at
from .tools import ANSWER_SECONDS, Call

log = logging.getLogger("openbox_governance")

_DRAIN_SECONDS = 5
# The error code in the reason with which the official TypeScript client cancels a request that has timed out.
_TIMED_OUT = "-32001"


class ServerEnded(ConnectionError):
    """The server closed the connection while the client was still there."""


async def relay(
    governance: Governance, client: Streams, server: Streams, *, answer_seconds: float | None = None
) -> None:
    """Carry one connection, as one run, until the client closes it. Raises a refusal that ended the run.

    A call that still waits for approval after `answer_seconds` is answered so, and goes on when it is repeated.
    Without it, calls go on waiting, until the client shows that it drops them.
    """
    kit.refuse_pause(governance, "An MCP connection")
    connection = Connection(governance, Peer(client), Peer(server), answer_seconds)
    loop = asyncio.get_running_loop()
    unsubscribe = governance.subscribe(
        lambda event: loop.call_soon_threadsafe(connection.hear, event), [ApprovalRequested, ApprovalDecided]
    )
    try:
        async with governance.run_scope():
            await connection.carry()
    finally:
        unsubscribe()


class Connection:
    def __init__(self, governance: Governance, client: Peer, server: Peer, answer_seconds: float | None) -> None:
        self._governance, self._client, self._server = governance, client, server
        self._answer_seconds = answer_seconds
        self._calls: dict[Call, asyncio.Task[None]] = {}
        # Of the tools that the server has listed, to check an approver's edit.
        self._schemas: dict[str, Any] = {}
        # The client's other requests that the server has yet to answer.
        self._passed: dict[str, types.JSONRPCRequest] = {}

    async def carry(self) -> None:
        readers = [asyncio.ensure_future(self._read_client()), asyncio.ensure_future(self._read_server())]
        try:
            done, _ = await asyncio.wait(readers, return_when=asyncio.FIRST_COMPLETED)
            for reader in done:
                reader.result()
            if readers[0] not in done:
                await _cancel(readers)
                await self._answer_for_server()
                raise ServerEnded("The MCP server ended before its client did. Its standard error or log may say why.")
        finally:
            await _cancel([*readers, *self._calls.values()])

    def hear(self, event: ApprovalRequested | ApprovalDecided) -> None:
        for call in self._calls:
            if call.activity.activity_id == event.activity_id:
                (call.start_waiting if isinstance(event, ApprovalRequested) else call.stop_waiting)()

    async def _read_client(self) -> None:
        while (message := await self._client.receive()) is not None:
            if isinstance(message, Exception):
                await self._refuse_unreadable(message)
            elif isinstance(message, types.JSONRPCRequest):
                await self._take_request(message)
            elif isinstance(message, types.JSONRPCNotification):
                await self._take_notification(message)
            else:
                await self._server.send(message)

    async def _refuse_unreadable(self, fault: Exception) -> None:
        log.warning("A message from the client is not one JSON-RPC message, and was not passed on.")
        # The transport answers a malformed request itself, but not a batch.
        if isinstance(fault, ValidationError) and any(
            len(each["loc"]) == 1 and isinstance(each["input"], list) for each in fault.errors()
        ):
            await self._client.send(error(None, types.INVALID_REQUEST, "Send one message a line, not a batch."))

    async def _take_request(self, request: types.JSONRPCRequest) -> None:
        if id_key(request.id) in self._passed or self._call_with(request.id):
            await self._client.send(error(request.id, types.INVALID_REQUEST, "A request with this id is still open."))
        elif request.method == "tools/call":
            if fault := fault_in(request.params or {}) or self._start(request):
                await self._client.send(error(request.id, types.INVALID_PARAMS, fault))
        elif request.method in ("tasks/get", "tasks/list", "tasks/result"):
            await self._client.send(error(request.id, types.METHOD_NOT_FOUND, NO_TASKS))
        else:
            self._passed[id_key(request.id)] = request
            await self._server.send(request)

    def _start(self, request: types.JSONRPCRequest) -> str | None:
        # A state from elsewhere could stand for arguments that the gate never saw.
        if object_at(request.params).get("requestState") is not None:
            if any(call.goes_on_with(request) for call in self._calls):
                return None
            return '"requestState" is not that of an open call with this name and these arguments. Call the tool anew.'
        if any(call.is_repeated_by(request) for call in self._calls):
            return None
        schema = self._schemas.get(str(object_at(request.params).get("name")))
        call = Call(self._governance, self._client, self._server, request, schema, self._answer_seconds)
        self._calls[call] = asyncio.ensure_future(call.serve())
        self._calls[call].add_done_callback(lambda _: self._calls.pop(call))
        return None

    async def _take_notification(self, message: types.JSONRPCNotification) -> None:
        if message.method == "tools/call":
            log.warning("A tools/call without an id was not passed on. Send it as a request.")
            return
        params = object_at(message.params)
        if message.method == "notifications/cancelled" and "requestId" in params:
            self._passed.pop(id_key(params["requestId"]), None)
            if call := self._call_with(params["requestId"]):
                if call.has_waited_long and _TIMED_OUT in str(params.get("reason")):
                    self._answer_early()
                self._calls[call].cancel()
                call.request = None
                if call.server_id is None:
                    return
                message = notification(message.method, params | {"requestId": call.server_id})
        await self._server.send(message)

    def _answer_early(self) -> None:
        if self._answer_seconds is None:
            self._answer_seconds = ANSWER_SECONDS
            log.warning(
                "The client timed out on a call that waited for approval, so its later calls are answered early. "
                "Give --answer-within %g to do that from the start.",
                ANSWER_SECONDS,
            )

    def _call_with(self, request_id: object) -> Call | None:
        key = id_key(request_id)
        return next((call for call in self._calls if call.request and id_key(call.request.id) == key), None)

    async def _read_server(self) -> None:
        while (message := await self._server.receive()) is not None:
            if isinstance(message, Exception):
                continue  # the transport has logged it
            if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                await self._take_answer(message)
            elif not message.method.startswith("notifications/tasks"):
                await self._client.send(self._with_shifted_progress(message))

    def _with_shifted_progress(self, message: types.JSONRPCRequest | types.JSONRPCNotification) -> types.JSONRPCMessage:
        params = object_at(message.params)
        if message.method == "notifications/progress":
            for call in self._calls:
                if call.server_id and call.progress_token == params.get("progressToken"):
                    return notification(message.method, call.shifted(params))
        return message

    async def _take_answer(self, answer: RpcResponse) -> None:
        """An answer that nobody waits for is dropped: it may be the unscreened result of a cancelled call."""
        if answer.id is None:
            await self._client.send(answer)
        elif call := next((call for call in self._calls if call.server_id == answer.id), None):
            call.answer(answer)
        elif request := self._passed.pop(id_key(answer.id), None):
            if isinstance(answer, types.JSONRPCResponse):
                answer = answer.model_copy(update={"result": self._without_refused(request.method, answer.result)})
            await self._client.send(answer)

    def _without_refused(self, method: str, result: dict[str, Any]) -> dict[str, Any]:
        """A server's result, without the capabilities and tools whose use would only be refused."""
        if method == "initialize" and "tasks" in (offered := object_at(result, "capabilities")):
            return result | {"capabilities": {key: value for key, value in offered.items() if key != "tasks"}}
        if method == "tools/list" and isinstance(tools := result.get("tools"), list):
            self._schemas |= {str(object_at(tool).get("name")): object_at(tool, "inputSchema") for tool in tools}
            tools = [tool for tool in tools if object_at(tool, "execution").get("taskSupport") != "required"]
            kept = kit.offered(self._governance, tools, lambda tool: str(object_at(tool).get("name")))
            return result | {"tools": kept}
        return result

    async def _answer_for_server(self) -> None:
        """Deliver the results that came before the server's end, and fail every other request."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                calls = list(self._calls)
                await _cancel(task for call, task in self._calls.items() if call.is_postponed or not call.is_answered)
                await asyncio.gather(*self._calls.values(), return_exceptions=True)
                for request in [*self._passed.values(), *(call.request for call in calls if call.request)]:
                    await self._client.send(error(request.id, types.CONNECTION_CLOSED, "The MCP server has ended."))


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
