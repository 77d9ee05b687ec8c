"""Paused runs that our policy server keeps, so that any machine with the agent's key can resume them."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from openbox_core.errors import GovernanceAPIError, OpenBoxAuthError, OpenBoxConfigError, OpenBoxError

from .blocking import settled
from .errors import NoVerdict
from .protocol import checkpoints as wire
from .protocol.factories import RunIdentity
from .protocol.values import JsonObject
from .protocol.verdicts import BadKey, Outage, Unanswered, unreadable
from .run.checkpoint import CannotResume, OutcomeUnknown, taken_over
from .transport.base import Attempt
from .transport.client import Conflict, NoSuchRoute
from .transport.http import HttpTransport
from .transport.outbox import PATIENCE_SECONDS, Outbox

T = TypeVar("T")

PAGE_SIZE = 500
_RENEWALS_A_LEASE = 4


class ServerCheckpoints:
    """Every request runs on the outbox's loop, and ends within `timeout_seconds`."""

    checks_events = True

    def __init__(self, outbox: Outbox, transport: HttpTransport, *, fail_open: bool) -> None:
        self._outbox, self._transport, self._fail_open = outbox, transport, fail_open
        self._is_supported = False
        self.after_fork()

    def after_fork(self) -> None:
        """The claims are the parent's."""
        # The tokens of the claims that are being renewed, and the releases that are on their way.
        self._held: set[str] = set()
        self._releasing: dict[Future[None], str] = {}

    def close(self) -> None:
        self._held.clear()

    async def check(self) -> None:
        if self._is_supported or self._outbox.is_down:
            return
        asked = self._ask("", wire.RESUMABLE_PATH, wire.resumable_request(None, 1), wire.read_resumable)
        # Any other fault is left to the run's first gate, which has the rules for it.
        if await settled(asked, PATIENCE_SECONDS) and isinstance(fault := asked.exception(), NoSuchRoute):
            raise _explained(fault, "")

    async def put(
        self, identity: RunIdentity, token: str, state: JsonObject, marks: Mapping[str, Sequence[str]]
    ) -> None:
        run_id = identity.run_id
        request = wire.save_request(run_id, token, state, marks)
        if (size := wire.state_bytes(request)) > wire.MAX_STATE_BYTES:
            raise GovernanceAPIError(
                f"Run {run_id} cannot be paused: its state takes {size:,} bytes, and the policy server keeps at most "
                f'{wire.MAX_STATE_BYTES:,}. Shorten its history, or use checkpoints="local".'
            )
        failing = f"Run {run_id} could not be paused"
        # The server takes no event under this token once someone else has claimed the run.
        for reached in [self._outbox.reach(event) for event in self._outbox.queued(run_id)]:
            await _answer(reached, failing)
        await _answer(self._ask(run_id, wire.SAVE_PATH, request, wire.read_done), failing)
        self._held.discard(token)

    async def claim(self, run_id: str, token: str) -> tuple[JsonObject, bool]:
        await self._released(run_id)
        asked = self._ask(run_id, wire.CLAIM_PATH, wire.claim_request(run_id, token), wire.read_claimed)
        try:
            claimed = await _answer(asked, f"Run {run_id} could not be resumed, and stays paused")
        except (CannotResume, OpenBoxConfigError):
            raise
        except BaseException:
            # The claim may have been taken all the same, or may still be, and nobody would act on it.
            self._release(run_id, token, after=asked)
            raise
        self._held.add(token)
        self._renew_later(run_id, token, claimed.lease_seconds / _RENEWALS_A_LEASE)
        return claimed.state, claimed.is_spent

    def release(self, run_id: str, token: str) -> None:
        self._release(run_id, token, after=None)

    async def commit(self, run_id: str, token: str) -> None:
        await settled(asked := self._hold(run_id, token, "spend"))
        if isinstance(fault := asked.exception(), Conflict):
            raise taken_over(run_id)
        if fault is not None:
            raise NoVerdict("The resumed call", f"it is not certain that this process still holds its run: {fault}")

    async def is_lost(self, run_id: str, token: str) -> bool:
        """It need not wait out an outage, since the server refuses whatever a lost claim goes on to send."""
        asked = self._hold(run_id, token, "renew")
        return await settled(asked, PATIENCE_SECONDS) and isinstance(asked.exception(), Conflict)

    def drop(self, run_id: str, token: str) -> None:
        """The server deletes the state as it records the run's end."""
        self._held.discard(token)

    async def holding(self, marks: Sequence[str]) -> list[tuple[str, str, str]]:
        await settled(asked := self._ask("", wire.FIND_PATH, wire.find_request(marks), wire.read_found))
        if isinstance(fault := asked.exception(), Outage) and self._fail_open:
            return []
        if isinstance(fault, Unanswered) and not isinstance(fault, NoSuchRoute | BadKey):
            raise NoVerdict("The next step", f"its chat's paused turns could not be looked up: {fault}")
        return await _answer(asked, "The chat's paused turns could not be looked up")

    async def resumable(self, after: str | None) -> wire.ResumablePage:
        await self._released(None)
        asked = self._ask("", wire.RESUMABLE_PATH, wire.resumable_request(after, PAGE_SIZE), wire.read_resumable)
        return await _answer(asked, "The paused runs could not be listed")

    def _hold(self, run_id: str, token: str, step: str) -> Future[None]:
        return self._ask(run_id, wire.HOLD_PATH, wire.hold_request(run_id, token, step), wire.read_done)

    def _release(self, run_id: str, token: str, after: Future[Any] | None) -> None:
        """It is tried like any request. If it fails, the claim lapses."""
        self._held.discard(token)

        async def release(attempt: Attempt) -> None:
            if after is not None:
                await settled(after)
            with contextlib.suppress(Unanswered):
                await self._transport.post(wire.HOLD_PATH, wire.hold_request(run_id, token, "release"), attempt)

        releasing, sent = self._releasing, self._outbox.request(run_id, release)
        releasing[sent] = run_id
        sent.add_done_callback(releasing.pop)

    async def _released(self, run_id: str | None) -> None:
        """Wait for this process's own releases, of one run or of all, so that it does not stand in its own way."""
        for sent, released_id in list(self._releasing.items()):
            if run_id in (None, released_id):
                await settled(sent)

    def _renew_later(self, run_id: str, token: str, seconds: float) -> None:
        """A timer and not a task, which closing would wait for. A renewal that hangs does not delay the next."""

        def forget_if_lost(asked: Future[None]) -> None:
            if isinstance(asked.exception(), Conflict):
                self._held.discard(token)

        def renew() -> None:
            if token in self._held:
                self._hold(run_id, token, "renew").add_done_callback(forget_if_lost)
                asyncio.get_running_loop().call_later(seconds, renew)

        async def begin(_: Attempt) -> None:
            asyncio.get_running_loop().call_later(seconds, renew)

        self._outbox.request(run_id, begin)

    def _ask(self, run_id: str, path: str, request: JsonObject, read: Callable[[JsonObject], T]) -> Future[T]:
        async def ask(attempt: Attempt) -> T:
            reply = await self._transport.post(path, request, attempt)
            try:
                answer = read(reply)
            except (LookupError, TypeError, ValueError, RecursionError):
                # It is not quoted, since it may hold a run's state.
                raise unreadable(b"", f"to {path} could not be read") from None
            self._is_supported = True
            return answer

        return self._outbox.request(run_id, ask)


async def _answer(asked: Future[T], failing: str) -> T:
    await settled(asked)
    try:
        return asked.result()
    except Unanswered as fault:
        raise _explained(fault, failing) from None


def _explained(fault: Unanswered, failing: str) -> OpenBoxError:
    if isinstance(fault, Conflict):
        return (OutcomeUnknown if fault.code == "outcome_unknown" else CannotResume)(str(fault))
    if isinstance(fault, NoSuchRoute):
        return OpenBoxConfigError(
            f'checkpoints="server" needs a server that keeps paused runs, and {fault}. Upgrade '
            '`openbox-governance serve`. With a hosted server, use checkpoints="local" and a shared store.'
        )
    if isinstance(fault, BadKey):
        return OpenBoxAuthError(f"{failing}: the policy server does not accept api_key: {fault}.")
    return GovernanceAPIError(f"{failing}: {fault}.")
