"""Claude Code's HTTP hooks. It runs the tool after any status but 2xx, so here a fault is a 200 that refuses."""

import asyncio
import functools
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio.to_thread
from openbox_core.errors import GovernanceAPIError
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..coding_agents import Settings, answer, refusal
from ..defaults import HOOK_PATH
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.values import JsonObject
from ..protocol.verdicts import Verdict, read_verdict
from ..store import StoreError
from ..store.keys import Key
from ..store.runs import owner_of
from .bodies import QUICK_BYTES, as_json, read_body
from .models import Body
from .routing import ApiRoute
from .service import Refused, Service, service_of

log = logging.getLogger("openbox_governance")

T = TypeVar("T")

# Each hook holds a thread while it waits for an approval.
MOST_AT_ONCE = 64
# The service has shorter limits of its own. This one frees a thread whose loop has stopped.
_STUCK_SECONDS = 60
# Kept back from the time limit, to judge an approved call again and to answer.
_SPARE_SECONDS = 10
# How much is read of a request whose key was not accepted.
_UNCHECKED_BYTES = 1024 * 1024
_NO_STORE = "The server's store is not available. Try again."


class HookQuery(BaseModel):
    timeout: int = Field(60, ge=1, le=3600, description="The hook's time limit in seconds. A wait ends before it.")


class HookBody(Body):
    """One hook event, as Claude Code sends it."""

    hook_event_name: str
    session_id: str


class HookReply(BaseModel):
    """Claude Code's hook output. It is empty when there is nothing to refuse or change."""

    model_config = ConfigDict(extra="allow")


async def claude_code_hook(request: Request, service: Service, key: Key, query: HookQuery) -> Response:
    """Judge and record one hook event of Claude Code. A fault, such as a wrong key, is a 200 that refuses."""
    body, owner = await read_body(request), owner_of(key.name)
    request.state.hook_event = body
    threads = request.app.state.hook_threads.setdefault(owner, anyio.CapacityLimiter(MOST_AT_ONCE))
    if not threads.available_tokens:
        raise Refused(429, "rate_limited", f"This key has {MOST_AT_ONCE} hooks waiting. Try again later.")
    # The paths are on the developer's disk, and an answer in their own prompt would be the client's word.
    wait = query.timeout - min(query.timeout / 2, _SPARE_SECONDS)
    settings = Settings(wait, may_ask_user=False, sees_files=False)
    backend = _ServiceBackend(service, owner, request, len(body))
    judge = functools.partial(answer, "claude-code", body, backend, settings)
    answered = await anyio.to_thread.run_sync(judge, abandon_on_cancel=True, limiter=threads)
    if answered.exit_code:
        raise Refused(400, "bad_event", answered.error)
    return as_json(answered.output)


class _ServiceBackend:
    """Takes a hook's events from its thread to the service, where they take turns with every other agent's."""

    def __init__(self, service: Service, owner: str, request: Request, size: int) -> None:
        self._service, self._owner, self._request, self._size = service, owner, request, size
        self._loop = asyncio.get_running_loop()

    def evaluate(self, event: GovernanceEvent) -> Verdict:
        sent, service, has_hung_up = event.to_wire(), self._service, self._request.is_disconnected
        if self._size < QUICK_BYTES:
            return read_verdict(self._on_loop(service.verdict(sent, self._owner, self._size, has_hung_up)))
        return self._on_loop(service.large_verdict(lambda: sent, read_verdict, self._owner, self._size, has_hung_up))

    def poll(self, run_id: str, approval_id: str) -> ApprovalStatus | None:
        # Nobody would run the call, so its approval is left for the next try.
        if self._on_loop(self._request.is_disconnected()):
            raise ConnectionAbortedError("Claude Code stopped waiting")
        return self._on_loop(self._service.poll(run_id, approval_id, self._owner))

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result(_STUCK_SECONDS)
        except StoreError as fault:
            # It names the store's address, which is no caller's business.
            self._service.log_limit.error(log, str(fault))
            raise GovernanceAPIError(_NO_STORE) from None


class _HookRoute(ApiRoute):
    async def _answer(self, request: Request) -> Response:
        service = service_of(request)
        try:
            return await super()._answer(request)
        except ClientDisconnect:
            raise
        except Refused as refused:
            fault = refused
        except StoreError as failure:
            service.log_limit.error(log, str(failure))
            fault = Refused(503, "store_unavailable", _NO_STORE)
        except Exception:
            log.exception("A hook of Claude Code could not be answered.")
            fault = Refused(500, "internal", "The server failed. Its log has the cause.")
        service.metrics.count_error(fault.status, fault.code)
        way_out = " Claude Code reads it from OPENBOX_API_KEY." if fault.status == 401 else ""
        return as_json(await _refusal(request, f"{fault}{way_out}"))


async def _refusal(request: Request, why: str) -> JsonObject:
    """It refuses any event and ends the turn. If the event can be read and is a result, it withholds that too."""
    body = getattr(request.state, "hook_event", None)
    if body is None:
        try:
            body = await read_body(request, _UNCHECKED_BYTES)
        except (Refused, RuntimeError):  # too large, now or when it was first read
            body = b""
    own = await anyio.to_thread.run_sync(refusal, "claude-code", body, why)
    if not (own.output or own.exit_code):  # the end of a turn, which a refusal would prolong
        return {}
    said = f"OpenBox's server gave no verdict. {why}"
    return {"decision": "block", "reason": said, "continue": False, "stopReason": said} | own.output


ROUTES = [_HookRoute("POST", HOOK_PATH, claude_code_hook, ["agent"], "The answer.", body=HookBody, reply=HookReply)]
