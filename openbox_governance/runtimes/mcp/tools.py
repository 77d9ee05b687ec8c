"""One tool call, from the client's request to its answer."""

import asyncio
import logging
import uuid
from typing import Any

from mcp.types import INTERNAL_ERROR, JSONRPCError, JSONRPCRequest

from ...governance import Governance
from .. import kit
from ..kit import Refusal
from . import messages
from .messages import Json, Peer, RpcResponse, error, error_result, notification, object_at, response

log = logging.getLogger("openbox_governance")

PROGRESS_SECONDS = 5.0


class Call:
    """When the server asks for input, the client repeats its request. All those rounds are one call, gated once."""

    def __init__(
        self, governance: Governance, client: Peer, server: Peer, request: JSONRPCRequest, schema: Any
    ) -> None:
        self._client, self._server = client, server
        # The request that the client waits on. There is none between rounds.
        self.request: JSONRPCRequest | None = request
        self._first = self._params = request.params or {}
        self.activity = governance.activity(self._first["name"], self._first.get("arguments"), schema=schema)
        # The server never learns the client's id, so no answer can pass for that of an ungated request.
        self.server_id: str | None = None
        self.ticket: str | None = None
        self.is_answered = False
        self._answers: asyncio.Queue[RpcResponse] = asyncio.Queue()
        self._rounds: asyncio.Queue[JSONRPCRequest] = asyncio.Queue()
        self._ticker: asyncio.Task[None] | None = None
        self._progress = -1.0
        self._shift = 0.0

    @property
    def progress_token(self) -> object:
        return object_at(self._params, "_meta").get("progressToken")

    async def serve(self) -> None:
        reply: RpcResponse
        try:
            async with self.activity as call:
                self.stop_waiting()
                answer = await self._ask_server()
                messages.set_result(call, answer)
            assert self.request is not None
            reply = messages.screened_response(self.request.id, answer, call.result)
        except Refusal as refusal:
            assert self.request is not None
            reply = response(self.request.id, error_result(str(refusal)))
        except Exception as fault:
            assert self.request is not None
            log.error("The call of %r failed in the proxy: %s", self._first["name"], type(fault).__name__)
            reply = error(self.request.id, INTERNAL_ERROR, f"The governing proxy failed ({type(fault).__name__}).")
        finally:
            self.stop_waiting()
        await self._reply(reply)

    def answer(self, answer: RpcResponse) -> None:
        self.server_id, self.is_answered = None, not _asks_for_input(answer)
        self._answers.put_nowait(answer)

    def goes_on_with(self, request: JSONRPCRequest) -> bool:
        """Take the next round, if the request is for this very call."""
        params, first = request.params or {}, self._first
        given = (params["requestState"], params["name"], params.get("arguments") or {})
        if given != (self.ticket, first["name"], first.get("arguments") or {}):
            return False
        self.ticket, self.request, self._params = None, request, params
        self._rounds.put_nowait(request)
        return True

    def start_waiting(self) -> None:
        """Progress keeps a client from timing out while a person decides."""
        if self._ticker is None and self.progress_token is not None:
            self._ticker = asyncio.ensure_future(self._tick())

    def stop_waiting(self) -> None:
        if self._ticker is not None:
            self._ticker.cancel()
            self._ticker = None

    def shifted(self, progress: Json) -> Json:
        """The server's progress, counted on from ours, because progress may only rise."""
        numbers = {key: progress[key] for key in ("progress", "total") if isinstance(progress.get(key), int | float)}
        moved = {key: value + self._shift for key, value in numbers.items()} if self._shift else numbers
        self._progress = moved.get("progress", self._progress)
        return progress | moved

    async def _tick(self) -> None:
        while True:
            self._progress += 1
            self._shift = self._progress + 1
            said = {"progressToken": self.progress_token, "progress": self._progress, "message": "Waiting for approval"}
            await self._client.send(notification("notifications/progress", said))
            await asyncio.sleep(PROGRESS_SECONDS)

    async def _ask_server(self) -> RpcResponse:
        state = None
        while True:
            self.server_id = f"openbox-{uuid.uuid4()}"
            params = messages.forwarded(self._params, dict(self.activity.args), state)
            await self._server.send(
                JSONRPCRequest(jsonrpc="2.0", id=self.server_id, method="tools/call", params=params)
            )
            answer = await self._answers.get()
            if isinstance(answer, JSONRPCError) or not _asks_for_input(answer):
                return answer
            assert self.request is not None
            state, self.ticket = answer.result.get("requestState"), str(uuid.uuid4())
            # Anything else in it would be a result that nobody has screened.
            kept = {key: answer.result[key] for key in answer.result.keys() & {"resultType", "inputRequests", "_meta"}}
            await self._reply(response(self.request.id, kept | {"requestState": self.ticket}))
            await self._rounds.get()
            kit.recheck(self.activity)

    async def _reply(self, reply: RpcResponse) -> None:
        self.request = None
        await self._client.send(reply)


def _asks_for_input(answer: RpcResponse) -> bool:
    return not isinstance(answer, JSONRPCError) and answer.result.get("resultType") == "input_required"
