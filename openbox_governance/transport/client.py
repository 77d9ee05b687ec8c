"""A policy server, reached through one `openbox_core` client, with retries above it."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import httpx
from openbox_core.client import EvaluationClient
from openbox_core.errors import OpenBoxAuthError

from ..options import GovernanceOptions
from ..protocol.batches import BATCH_PATH, read_verdicts, write_batch
from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus, read_status
from ..protocol.retry_after import read_retry_after
from ..protocol.values import JsonObject
from ..protocol.verdicts import BadKey, Forbidden, Outage, Retry, Unanswered, Verdict, read_verdict, unreadable
from ..version import __version__
from .connections import Client, Connections, outcomes
from .identity import client_settings

T = TypeVar("T")

_ATTEMPTS = 4
# The outbox leaves an event alone for no longer than this, whatever the server asks.
_LONGEST_RETRY_AFTER_SECONDS = 60
_RETRY: dict[int, Retry] = {400: "without content", 408: "always", 413: "without content", 422: "without content"}


class NoSuchRoute(Unanswered):
    """The server does not have one of our own routes."""


class Conflict(Unanswered):
    """One of our own routes answered 409. The text is the server's."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Again(Exception):
    def __init__(self, fault: Unanswered, delay: float = 0) -> None:
        self.fault = fault
        self.delay = delay
        fault.retry_after = min(delay, _LONGEST_RETRY_AFTER_SECONDS) if delay > 0 else 0


class RemoteClient:
    def __init__(self, options: GovernanceOptions, engine_name: str) -> None:
        self._timeout = options.timeout_seconds
        self._connections = Connections()
        self._client = EvaluationClient(
            **client_settings(options),
            timeout_seconds=options.timeout_seconds,
            # The base client's fail_open would let a 4xx through too, so our gate applies `on_api_error` itself.
            on_api_error="fail_closed",
            sdk_engine=engine_name,
            sdk_version=__version__,
            async_transport=self._connections,
        )
        # The base client takes a transport, but has no public way to take a client.
        self._client._async_client = Client(transport=self._connections, timeout=None)

    @property
    def heard_at(self) -> float:
        """When the server last showed that it is up, on the monotonic clock."""
        return self._connections.heard_at

    async def evaluate(self, event: GovernanceEvent) -> Verdict:
        payload = event.to_wire()
        return read_verdict((await self._retried(lambda: self._client.aevaluate(payload))).raw)

    @property
    def batches_offered_at(self) -> float:
        """When the server last said that it takes batches."""
        return self._connections.batches_offered_at

    async def evaluate_batch(self, events: Sequence[GovernanceEvent]) -> list[Verdict]:
        """One attempt, since the events can still be sent alone."""

        async def post() -> object:
            return (await self._post(BATCH_PATH, write_batch(events))).json()

        try:
            return read_verdicts(await _attempt(post, []), len(events))
        except _Again as failed:
            raise failed.fault from None

    async def poll(self, workflow_id: str, run_id: str, activity_id: str) -> ApprovalStatus:
        result = await self._retried(lambda: self._client.apoll_approval(workflow_id, run_id, activity_id))
        if result is None:
            raise Unanswered("the policy server does not know this request for approval")
        return read_status(result.raw)

    async def validate_key(self) -> bool:
        async def validate() -> bool:
            await self._client.avalidate_api_key()
            # The base client takes any 200 for a yes.
            response: Any = outcomes.get()[-1]
            reply = response.json()
            return reply.get("valid", True) is True and reply.get("active", True) is True

        return await self._retried(validate)

    async def key_name(self) -> str | None:
        """What the server calls the agent that has this key."""

        async def validate() -> str | None:
            await self._client.avalidate_api_key()
            response: Any = outcomes.get()[-1]
            return name if isinstance(name := response.json().get("agent_name"), str) else None

        return await self._retried(validate)

    async def post(self, path: str, payload: JsonObject) -> JsonObject:
        """A route that only our server has. The request may be repeated, so the route must allow that."""
        responses: list[httpx.Response] = []

        async def post() -> JsonObject:
            responses.append(await self._post(path, payload))
            reply: JsonObject = responses[-1].json()
            return reply

        try:
            return await self._retried(post)
        except Unanswered as fault:
            raise (responses and _declined(path, responses[-1])) or fault from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _post(self, path: str, payload: JsonObject) -> httpx.Response:
        # The base client has no public way to sign a request to another path.
        url, headers, body = await self._client._aprepared("POST", path, path, payload, v3_path=path)
        response: httpx.Response = await self._client._async().post(url, content=body, headers=headers)
        return response

    async def _retried(self, request: Callable[[], Awaitable[T]]) -> T:
        """Each attempt goes through the client again, because a signature is good for one request."""
        throttled: list[Unanswered] = []
        attempts, deadline = 0, time.monotonic() + self._timeout
        try:
            while True:
                attempts += 1
                try:
                    return await _attempt(request, throttled)
                except _Again as again:
                    pause = _pause_after(attempts, again)
                    if pause is None or time.monotonic() + pause >= deadline:
                        raise (throttled[0] if throttled else again.fault) from None
                await asyncio.sleep(pause)
        except BaseException as fault:
            # Running out of time after a 429 is still a refusal by the server, not an outage.
            if throttled and not isinstance(fault, Exception):
                raise throttled[0] from None
            raise


async def _attempt(request: Callable[[], Awaitable[T]], throttled: list[Unanswered]) -> T:
    seen: list[httpx.Response | Exception] = []
    token = outcomes.set(seen)
    try:
        result = await request()
    except Exception as fault:
        _check(seen[-1] if seen else fault, throttled)
        if isinstance(fault, OpenBoxAuthError):
            raise BadKey(str(fault)) from None
        raise unreadable(getattr(seen[-1], "content", b""), "could not be read") from None
    finally:
        outcomes.reset(token)  # they hold the whole request, and the task may wait long for its next attempt
    _check(seen[-1], throttled)
    return result


def _check(outcome: httpx.Response | Exception, throttled: list[Unanswered]) -> None:
    if isinstance(outcome, Outage):
        raise _Again(outcome)
    if isinstance(outcome, Unanswered):
        raise outcome
    if isinstance(outcome, Exception):
        raise Unanswered(f"the request to the policy server failed: {type(outcome).__name__} {outcome}")
    status = outcome.status_code
    if 200 <= status < 300:
        return
    said = f"the policy server answered {status} {outcome.text[:200]!r}"
    if status in (401, 403):
        raise (BadKey if status == 401 else Forbidden)(f"it answered {status}. Check api_key and the identity settings")
    asked = read_retry_after(outcome.headers.get("retry-after", ""))
    if status == 429:
        throttled.append(Unanswered(f"{said}. Send fewer events, or raise timeout_seconds", retry="always"))
        raise _Again(throttled[-1], asked)
    if status >= 500:
        raise _Again(Outage(said, "while others fail too" if status == 500 else "always"), asked)
    raise Unanswered(said, _RETRY.get(status, "never"))


def _declined(path: str, response: httpx.Response) -> Unanswered | None:
    if response.status_code in (404, 405):
        return NoSuchRoute(f"the one at api_url answered {response.status_code} to {path}")
    if response.status_code == 409:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            return Conflict(response.json()["code"], response.json()["message"])
    return None


def _pause_after(attempts: int, last: _Again) -> float | None:
    """None after the last attempt. A 429 that says when to come back is always waited out, since many share a limit."""
    is_queueing = last.delay > 0 and not isinstance(last.fault, Outage)
    if attempts >= _ATTEMPTS and not is_queueing:
        return None
    return max(_backoff(attempts), last.delay)


def _backoff(attempts: int) -> float:
    return random.uniform(0.02, min(0.1 * 2 ** min(attempts - 1, 5), 2))
