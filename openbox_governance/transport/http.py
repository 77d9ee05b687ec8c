"""The transport to a policy server."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus
from ..protocol.values import JsonObject
from ..protocol.verdicts import Outage, Unanswered, Verdict
from .base import Attempt
from .client import RemoteClient
from .lent_prompts import LentPrompts

T = TypeVar("T")

# Gates and telemetry each get this many connections, so that a backlog of one cannot starve the other.
_IN_FLIGHT = 64
# No batch is sent for this long after one was refused, as by an older replica or by a gateway.
WITHOUT_BATCHES_SECONDS = 60.0


class HttpTransport:
    """Gives each request a connection and a time limit."""

    def __init__(self, connect: Callable[[], RemoteClient], timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._prompts = LentPrompts()
        self._no_batches_until = 0.0
        self.after_fork()

    def evaluate_at_once(self, event: GovernanceEvent) -> None:
        """A server always takes a wait."""

    def poll_at_once(self, run_id: str, activity_id: str) -> None:
        """A server always takes a wait."""

    async def evaluate(self, event: GovernanceEvent, attempt: Attempt) -> Verdict:
        return await self._request(lambda: self._prompts.evaluate(event, self._client.evaluate), attempt)

    @property
    def takes_batches(self) -> bool:
        return self._client.batches_offered_at > self._no_batches_until

    async def evaluate_batch(self, events: Sequence[GovernanceEvent], attempt: Attempt) -> list[Verdict] | None:
        try:
            send = self._client.evaluate_batch
            return await self._request(lambda: self._prompts.evaluate_batch(events, send), attempt)
        except Unanswered as fault:
            # Either way, the server has to answer a plain request before the next batch.
            pause = 0 if fault.may_pass else WITHOUT_BATCHES_SECONDS
            self._no_batches_until = max(self._no_batches_until, time.monotonic() + pause)
            return None

    async def poll(self, workflow_id: str, run_id: str, activity_id: str, attempt: Attempt) -> ApprovalStatus:
        return await self._request(lambda: self._client.poll(workflow_id, run_id, activity_id), attempt)

    async def validate_key(self, attempt: Attempt) -> bool:
        return await self._request(self._client.validate_key, attempt)

    async def key_name(self, attempt: Attempt) -> str | None:
        return await self._request(self._client.key_name, attempt)

    async def post(self, path: str, payload: JsonObject, attempt: Attempt) -> JsonObject:
        return await self._request(lambda: self._client.post(path, payload), attempt)

    def out_of_time(self, attempt: Attempt) -> Unanswered:
        limit = f"{self._timeout:g} s (timeout_seconds)"
        # Our own backlog is no outage, or load alone would switch the checks off under `fail_open`.
        if attempt.is_crowded and self._client.heard_at > attempt.began:
            return Unanswered(
                f"the policy server is up, but too many requests were waiting for this one to be answered in {limit}. "
                "Start fewer runs at once, or raise timeout_seconds",
                retry="always",
            )
        return Outage(f"the policy server did not answer in {limit}")

    async def disconnect(self) -> None:
        await self._client.aclose()

    def close(self) -> None:
        """The connections belong to the loop, so `disconnect` has closed them."""

    def after_fork(self) -> None:
        """Start afresh, since a child must not share its parent's sockets."""
        self._client = self._connect()
        self._slots = {True: asyncio.Semaphore(_IN_FLIGHT), False: asyncio.Semaphore(_IN_FLIGHT)}

    async def _request(self, send: Callable[[], Awaitable[T]], attempt: Attempt) -> T:
        slots = self._slots[attempt.is_gate]
        attempt.is_crowded |= slots.locked()
        try:
            async with asyncio.timeout(attempt.seconds_left), slots:
                return await send()
        except TimeoutError:
            raise self.out_of_time(attempt) from None
        except Unanswered:
            raise
        except Exception as fault:
            raise Unanswered(repr(fault)) from None
