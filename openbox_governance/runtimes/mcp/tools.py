"""One tool call, from the client's request to its answer."""

import asyncio
import contextlib
import json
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
# The official TypeScript client drops a request after 60 seconds, whatever progress it hears.
ANSWER_SECONDS = 45.0
# How long a decision is kept for a client that was told to repeat its call.
REPEAT_SECONDS = 600.0

_REPEAT = "Call the tool again with exactly the same arguments to go on waiting. It runs only once."
_CALL_WAITS = f"This call waits for a person's approval, and has not run. {_REPEAT}"
_RESULT_WAITS = f"This call has run, and its result waits for a person's approval. {_REPEAT}"


class Call:
    """A tool call, which is gated once however many requests it takes.

    The client repeats its request when the server asks for input, and when it was told that an approval is pending.
    """

    def __init__(
        self,
        governance: Governance,
        client: Peer,
        server: Peer,
        request: JSONRPCRequest,
        schema: Any,
        answer_seconds: float | None,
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
        self._answer_seconds = answer_seconds
        self._asked_at = asyncio.get_running_loop().time()
        self._is_waiting = False
        self._timer: asyncio.TimerHandle | None = None
        self._telling: asyncio.Task[None] | None = None
        # Whether the client was told to repeat the call, and has yet to.
        self.is_postponed = False
        self._repeated = asyncio.Event()
        if answer_seconds is not None:
            kit.hold_approval(self.activity, self._is_wanted)

    @property
    def progress_token(self) -> object:
        return object_at(self._params, "_meta").get("progressToken")

    @property
    def has_waited_long(self) -> bool:
        """Whether an early answer would have reached the client by now."""
        return self._is_waiting and asyncio.get_running_loop().time() - self._asked_at >= ANSWER_SECONDS

    async def serve(self) -> None:
        reply: RpcResponse
        # The client may ask again under another id, so the reply gets its id last.
        try:
            async with self.activity as call:
                self.stop_waiting()
                if self.is_postponed:
                    # The client was told that the call has not run, so an approval alone must not run it.
                    await kit.start_late(call, self._is_wanted)
                answer = await self._ask_server()
                messages.set_result(call, answer)
            reply = messages.screened_response(0, answer, call.result)
        except Refusal as refusal:
            reply = response(0, error_result(str(refusal)))
        except Exception as fault:
            log.error("The call of %r failed in the proxy: %s", self._first["name"], type(fault).__name__)
            reply = error(0, INTERNAL_ERROR, f"The governing proxy failed ({type(fault).__name__}).")
        finally:
            self.stop_waiting()
        if await self._is_wanted() and self.request is not None:
            await self._reply(reply.model_copy(update={"id": self.request.id}))

    def is_repeated_by(self, request: JSONRPCRequest) -> bool:
        """Take the request, if it repeats this call as the client was told to."""
        if not self.is_postponed or _spelled(request.params or {}) != _spelled(self._first):
            return False
        self.is_postponed, self.request, self._params = False, request, request.params or {}
        self._asked_at = asyncio.get_running_loop().time()
        self._repeated.set()
        if self._is_waiting:
            self.start_waiting()
        return True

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
        """While a person decides, progress keeps some clients from timing out, and an early answer the rest."""
        self._is_waiting = True
        if self.request is None:
            return
        if self._timer is None and self._answer_seconds is not None:
            self._timer = asyncio.get_running_loop().call_at(self._asked_at + self._answer_seconds, self._postpone)
        if self._ticker is None and self.progress_token is not None:
            self._ticker = asyncio.ensure_future(self._tick())

    def stop_waiting(self) -> None:
        for pending in (self._ticker, self._timer):
            if pending is not None:
                pending.cancel()
        self._ticker, self._timer, self._is_waiting = None, None, False

    def shifted(self, progress: Json) -> Json:
        """The server's progress, counted on from ours, because progress may only rise."""
        numbers = {key: progress[key] for key in ("progress", "total") if isinstance(progress.get(key), int | float)}
        moved = {key: value + self._shift for key, value in numbers.items()} if self._shift else numbers
        self._progress = moved.get("progress", self._progress)
        return progress | moved

    def _postpone(self) -> None:
        self.stop_waiting()
        if self.request is None or self.server_id is not None:
            return
        reply = response(self.request.id, error_result(_RESULT_WAITS if self.is_answered else _CALL_WAITS))
        self.request, self.is_postponed, self._is_waiting = None, True, True
        self._repeated.clear()
        self._telling = asyncio.ensure_future(self._client.send(reply))

    async def _is_wanted(self) -> bool:
        """After a decision: whether the client waits for an answer, now or within `REPEAT_SECONDS`."""
        self.stop_waiting()
        if self.is_postponed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REPEAT_SECONDS):
                    await self._repeated.wait()
        self.is_postponed = False
        return self.request is not None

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


def _spelled(params: Json) -> str:
    """A call as text, because Python takes `true` and 1 for equal."""
    return json.dumps([params["name"], params.get("arguments") or {}], sort_keys=True)


def _asks_for_input(answer: RpcResponse) -> bool:
    return not isinstance(answer, JSONRPCError) and answer.result.get("resultType") == "input_required"
