"""What the routes share: the engine, the threads that its work runs in, and the check of a caller's key."""

import asyncio
import functools
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from starlette.requests import Request

from ..approvals import Approvals
from ..deadlines import AT_ONCE, WouldWait, by
from ..engine import Engine
from ..notices import Dispatcher
from ..protocol.polls import ApprovalStatus
from ..protocol.reading import read_event
from ..protocol.values import JsonObject
from ..protocol.verdicts import write_verdict
from ..store import keys
from ..store.database import Unavailable
from ..store.keys import Key
from .failed_sign_ins import FailedSignIns
from .group_commit import GroupCommit
from .log_limit import LogLimit
from .metrics import Metrics
from .policy_watch import PolicyWatch
from .rate_limit import RateLimit
from .shared_groups import SharedGroups
from .tls import Certificate
from .upkeep import ChainCheck
from .users import User, user_of_session
from .workers import HEAVY_SECONDS, Caller, Job, Workers

if TYPE_CHECKING:
    from ..oidc.provider import Provider

T = TypeVar("T")
# Events that are kept together or not at all, their owner, and when their request arrived.
_Sent = tuple[list[JsonObject], str, float]
_HasHungUp = Callable[[], Awaitable[bool]]

# How long a request may wait, for its turn and for the store together. A large event gets more.
WAIT_SECONDS = 10.0
SECONDS_A_MEGABYTE = 2.0
PAGE_SECONDS = 30.0
HEALTH_SECONDS = 0.7
# Threads that agents may borrow with a shared store. They leave connections in its pool for everyone's own thread.
SPARE_THREADS = 8

_KEYS = Caller("keys", own=3)
_HEALTH = Caller("health")
# The name of the key that the current request came with.
_asker: ContextVar[str] = ContextVar("openbox_asker", default="")
_arrived: ContextVar[float] = ContextVar("openbox_arrived", default=0.0)


class Refused(Exception):
    """Raised to answer a request with an error status, a code and a message."""

    def __init__(self, status: int, code: str, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after = status, code, math.ceil(retry_after)


class Service:
    def __init__(
        self,
        engine: Engine,
        public_url: str | None = None,
        rate_limit: RateLimit | None = None,
        certificate: Certificate | None = None,
        provider: "Provider | None" = None,
        notices: Dispatcher | None = None,
    ) -> None:
        self.public_url, self._rate_limit = public_url, rate_limit
        self.notices = notices
        self.provider, self.failed_sign_ins = provider, FailedSignIns()
        self.engine, self.store = engine, engine.store
        self.chain = ChainCheck(engine.store)
        self.watch = PolicyWatch(engine, provider.digest if provider else None)
        self.metrics = Metrics(engine, self.watch, certificate, notices)
        # An embedded agent that shares the store has no owner, and a policy of its own.
        self.approvals = Approvals(engine.store, lambda owner, _: engine.policy_of(owner) if owner else None)
        self.log_limit = LogLimit()
        self._is_local = is_local = engine.store.is_local
        self._workers = Workers(0 if is_local else SPARE_THREADS, one_store_lock=is_local)
        self._keys: GroupCommit[str, Key | None] = GroupCommit(
            lambda secrets: self._quick(_KEYS, functools.partial(keys.by_secrets, self.store, secrets))
        )
        self._verdicts: GroupCommit[_Sent, list[JsonObject]] = GroupCommit(self._judge_together)
        self._shared = SharedGroups(self._workers, self._evaluate)
        self._probe: asyncio.Task[None] | None = None

    async def slow(self, work: Callable[..., T], *args: object) -> T:
        """Work that is never done on the loop, such as a page. Each key has two threads for it."""
        caller = Caller(f"pages of {_asker.get()}", own=2)
        return await self._workers.do(Job(caller, functools.partial(work, *args), time.monotonic() + PAGE_SECONDS))

    async def check_health(self) -> None:
        """Raises unless a write can begin in good time. Checks that overlap share one try."""
        if self._probe is None or self._probe.done():
            job = Job(_HEALTH, self._begin_a_write, time.monotonic() + HEALTH_SECONDS, self._is_local)
            self._probe = asyncio.create_task(self._workers.do(job))
            self._probe.add_done_callback(lambda probe: probe.cancelled() or probe.exception())
        probe = self._probe
        await asyncio.wait([probe], timeout=HEALTH_SECONDS)
        if not probe.done():
            raise Unavailable(f"The store at {self.store.where} did not answer a health check in time.")
        probe.result()

    async def caller(self, request: Request, *roles: str, is_limited: bool = True) -> Key:
        """The bearer key, which must have one of these roles. It is looked up each time, so revoking is instant."""
        _arrived.set(time.monotonic())
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        key = await self.key_for(secret.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            raise Refused(401, "unauthorized", "Send a key from `openbox-governance keys create` as a bearer token.")
        if key.role not in roles:
            raise Refused(403, "forbidden", f"This needs a key with the role {' or '.join(roles)}, not {key.role}.")
        if is_limited and (limit := self._rate_limit) and (wait := self.throttle(key)):
            raise Refused(429, "rate_limited", f"This key may make {limit.words}. Wait, and try again.", wait)
        _asker.set(key.name)
        return key

    def throttle(self, key: Key) -> float:
        """Count a request, or an event in a batch. Past the rate limit, this is the seconds to wait."""
        return self._rate_limit.take(key.id) if self._rate_limit else 0

    def key_for(self, secret: str) -> Awaitable[Key | None]:
        return self._keys.ask(secret)

    async def signed_in(self, secret: str) -> User | None:
        """Whom a console session stands for."""
        user = await self._quick(_KEYS, functools.partial(self._find_session, secret)) if secret else None
        _asker.set(user.name if user else "")
        return user

    async def verdict(
        self, event: JsonObject, owner: str, size: int = 0, has_hung_up: _HasHungUp | None = None
    ) -> JsonObject:
        """Events that arrive together share a commit. One that would hold the others up is judged alone."""
        deadline, sent = time.monotonic() + WAIT_SECONDS, ([event], owner, _arrived.get())
        try:
            return (await self.verdicts_in_group([event], owner, size))[0]
        except WouldWait:
            pass
        job = Job(_agent(owner), lambda: self._evaluate([sent])[0][0], deadline, self._is_local, has_hung_up)
        return await self._judge_alone(job)

    def verdicts_in_group(self, events: list[JsonObject], owner: str, size: int) -> Awaitable[list[JsonObject]]:
        """One run's events, in order and in one commit. Raises `WouldWait` if they would hold the others up."""
        caller, sent = _agent(owner), (events, owner, _arrived.get())
        if self._workers.is_heavy(caller):
            raise WouldWait
        if self._is_local:
            return self._verdicts.ask(sent, size)
        return self._shared.ask(sent, events[0].get("run_id"), caller, time.monotonic() + WAIT_SECONDS, size)

    async def large_verdict(
        self, read: Callable[[], JsonObject], write: Callable[[JsonObject], T], owner: str, size: int, gone: _HasHungUp
    ) -> T:
        """Read, judged and answered in a thread, which the agent's small events do not wait for."""
        deadline = time.monotonic() + WAIT_SECONDS + SECONDS_A_MEGABYTE * size / 2**20
        caller, arrived = Caller(f"large events of {owner}"), _arrived.get()
        job = Job(caller, lambda: write(self._evaluate([([read()], owner, arrived)])[0][0]), deadline, False, gone)
        return await self._judge_alone(job)

    async def poll(self, run_id: str, activity_id: str, owner: str) -> ApprovalStatus | None:
        return await self._quick(_agent(owner), functools.partial(self.engine.poll, run_id, activity_id, owner))

    async def _quick(self, caller: Caller, work: Callable[[], T]) -> T:
        """One short transaction. On a local file that is free, it costs less than the hop to a thread would."""
        if self._is_local:
            try:
                return by(AT_ONCE, work)
            except WouldWait:
                pass
        return await self._workers.do(Job(caller, work, time.monotonic() + WAIT_SECONDS, self._is_local))

    async def _judge_alone(self, job: Job[T]) -> T:
        allowed = job.deadline - time.monotonic()
        try:
            return await self._workers.do(job)
        except Unavailable:
            # It would run out of time again, and a client retries a 503 for ever.
            if job.processor_seconds > allowed * 0.75:
                raise Refused(413, "too_large", "This event takes too long to judge. Send less.") from None
            raise

    def _begin_a_write(self) -> None:
        with self.store.write():
            pass

    def _find_session(self, secret: str) -> User | None:
        with self.store.read() as tx:
            return user_of_session(tx, secret, self.provider)

    def _evaluate(self, sent: list[_Sent]) -> list[list[JsonObject]]:
        events = [(read_event(raw), owner, arrived) for raws, owner, arrived in sent for raw in raws]
        verdicts = self.engine.evaluate_all([(event, owner) for event, owner, _ in events])
        for verdict, (event, owner, arrived) in zip(verdicts, events, strict=True):
            self.metrics.count_verdict(event, owner, verdict, time.monotonic() - arrived)
        replies = (write_verdict(verdict, event) for verdict, (event, _, _) in zip(verdicts, events, strict=True))
        return [[next(replies) for _ in raws] for raws, _, _ in sent]

    async def _judge_together(self, sent: list[_Sent]) -> Sequence[list[JsonObject] | Exception]:
        began = time.thread_time()
        try:
            return by(AT_ONCE, self._evaluate, sent)
        except WouldWait:
            return [WouldWait() for _ in sent]
        except Exception as fault:
            if len(sent) == 1:
                return [fault]
        finally:
            if (took := time.thread_time() - began) > HEAVY_SECONDS:
                for _, owner, _ in sent:
                    self._workers.note_cost(_agent(owner), took)
        # None of them was kept. One agent's bad event must not fail another's.
        return [answer for each in sent for answer in await self._judge_together([each])]


@functools.lru_cache(maxsize=1024)
def _agent(owner: str) -> Caller:
    return Caller(owner, borrows=True)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
