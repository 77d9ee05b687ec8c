"""The agent's copy of its policy and its freezes, which is kept fresh in the background."""

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..background import Workers
from ..blocking import settled
from ..engine.kept_policies import layered
from ..policy import Policy, PolicyError, load_policy_text
from ..protocol.sharing import (
    SHARED_POLICY_PATH,
    SharedFreeze,
    SharedPolicy,
    read_shared_policy,
    shared_policy_request,
)
from ..protocol.verdicts import Unanswered
from ..transport.base import Attempt
from ..transport.client import NoSuchRoute
from ..transport.http import HttpTransport
from ..transport.outbox import Outbox
from ..version import __version__

log = logging.getLogger("openbox_governance")

# So that one fetch may be lost before the copy runs out.
_FETCHES_AN_AGE = 3
_SHORTEST_PAUSE_SECONDS = 0.05
# Fetching stops when there has been no run for this long.
IDLE_SECONDS = 60.0
# A server that does not share its policy is asked again this seldom.
RETRY_SECONDS = 60.0
_NOT_SHARED = (
    "it does not share its policy. Start `openbox-governance serve` with --share-policy, and upgrade it "
    "first if it has no such flag. A hosted server cannot share its policy"
)


@dataclass(frozen=True, slots=True)
class Copy:
    """What the server said in answer to a request that was sent at `asked_at`, by the monotonic and the wall clock."""

    policy: Policy
    identity: str
    freezes: tuple[SharedFreeze, ...]
    asked_at: tuple[float, float]

    @property
    def age(self) -> float:
        """The monotonic clock stands still while the machine sleeps, and the other can be set back."""
        return max(time.monotonic() - self.asked_at[0], time.time() - self.asked_at[1])


class _Unusable(Exception):
    """The server answered, and not with a policy that can be used."""


class HeldPolicy:
    """`open_runs` gives the ids to ask about, and `on_stopped` is told which of them the server has stopped."""

    def __init__(
        self,
        outbox: Outbox,
        transport: HttpTransport,
        max_age: float,
        timeout: float,
        open_runs: Callable[[], list[str]],
        on_stopped: Callable[[Iterable[str]], None],
    ) -> None:
        self._outbox, self._transport, self._max_age = outbox, transport, max_age
        # An answer that takes much longer would be too old to use.
        self._patience = min(timeout, max(max_age, 2.0))
        self._open_runs, self._on_stopped = open_runs, on_stopped
        self._loader = Workers("openbox-policy", most=1)
        # The last one that came, however old.
        self.latest: Copy | None = None
        self._changed_at = -math.inf
        self._ran_out: Copy | None = None
        self._warned_of: str | None = None
        self._is_closed = False
        self.after_fork()

    def after_fork(self) -> None:
        self._loader.after_fork()
        self._lock = threading.RLock()
        self._is_following, self._needed_at = False, 0.0
        self._task: asyncio.Task[None] | None = None

    def is_fresh(self, copy: Copy) -> bool:
        return copy.age < self._max_age

    def changed_at(self) -> float:
        """When the copy last brought news, was withdrawn or was found too old, on the monotonic clock."""
        if (copy := self.latest) is not None and copy is not self._ran_out and not self.is_fresh(copy):
            self._changed_at, self._ran_out = time.monotonic(), copy
        return self._changed_at

    def wake(self) -> None:
        """Begin to fetch, unless that is going on already."""
        with self._lock:
            was_following, self._is_following, self._needed_at = self._is_following, True, time.monotonic()
        if not was_following:
            self._outbox.request("", self._follow)

    def close(self) -> None:
        self._is_closed, self.latest = True, None
        if (task := self._task) is not None:
            with contextlib.suppress(RuntimeError):  # its loop has been closed
                task.get_loop().call_soon_threadsafe(task.cancel)
        self._loader.close()

    async def fetch(self) -> float:
        """One try, on the outbox's loop. Returns the seconds from its start until the next is due."""
        asked_at, held = (time.monotonic(), time.time()), self.latest
        request = shared_policy_request(held.policy.digest if held else None, self._open_runs())
        try:
            attempt = Attempt(asked_at[0] + self._patience)
            shared = _read(await self._transport.post(SHARED_POLICY_PATH, request, attempt))
            policy = held.policy if held and held.policy.digest == shared.digest else await self._load(shared)
        except (Unanswered, _Unusable) as fault:
            if not (isinstance(fault, Unanswered) and fault.may_pass):
                self._give_up(_NOT_SHARED if isinstance(fault, NoSuchRoute) else str(fault))
                return RETRY_SECONDS
        else:
            self._on_stopped(shared.stopped)  # first, or a stopped run could use the fresh copy
            self.latest, self._warned_of = Copy(policy, shared.identity, shared.freezes, asked_at), None
            if held and (shared.stopped or held.policy is not policy or held.freezes != shared.freezes):
                self._changed_at = time.monotonic()
        return max(self._max_age / _FETCHES_AN_AGE, _SHORTEST_PAUSE_SECONDS)

    async def _follow(self, _: Attempt) -> None:
        self._task = asyncio.current_task()
        while not self._is_closed:
            began = time.monotonic()
            pause = await self.fetch()
            if not self._is_closed:
                await asyncio.sleep(began + pause - time.monotonic())
            with self._lock:
                if self._open_runs():
                    self._needed_at = time.monotonic()
                elif time.monotonic() - self._needed_at > IDLE_SECONDS:
                    self._is_following = False
                    return

    async def _load(self, shared: SharedPolicy) -> Policy:
        """In a thread, because gates would wait for a long file here."""
        await settled(loaded := self._loader.submit(lambda: _policy_in(shared)))
        return loaded.result()

    def _give_up(self, why: str) -> None:
        if self.latest is not None:
            self.latest, self._changed_at = None, time.monotonic()
        if why != self._warned_of and not self._is_closed:
            log.warning('decide="local" has no effect, so every verdict is asked of the policy server: %s.', why)
        self._warned_of = why


def _read(reply: dict[str, object]) -> SharedPolicy:
    try:
        shared = read_shared_policy(reply)
    except (LookupError, TypeError):
        raise _Unusable(f"its reply to {SHARED_POLICY_PATH} could not be read. Check api_url") from None
    # Another version may read the same rule in another way.
    if shared.version != __version__:
        raise _Unusable(
            f"it runs version {shared.version[:20]!r}, and this agent {__version__!r}. Install the same one"
        )
    return shared


def _policy_in(shared: SharedPolicy) -> Policy:
    try:
        policy = load_policy_text(shared.base or "", "<shared policy>")
        if shared.own is not None:
            policy = layered(policy, shared.identity, load_policy_text(shared.own, "<shared policy of this agent>"))
    except PolicyError as fault:
        raise _Unusable(f"its policy could not be loaded here: {str(fault).rstrip('.')}") from None
    if policy.digest != shared.digest:
        raise _Unusable("the policy that it sent does not have the digest that it named. Check what lies between")
    return policy
