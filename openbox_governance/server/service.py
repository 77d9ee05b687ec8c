"""What the routes share: the engine, the threads that its work runs in, and the check of a caller's key."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..approvals import Approvals
from ..engine import Engine
from ..protocol.polls import ApprovalStatus
from ..protocol.reading import read_event
from ..protocol.values import JsonObject
from ..protocol.verdicts import write_verdict
from ..store import keys, sessions
from ..store.keys import Key
from .group_commit import CircuitBreaker, GroupCommit
from .upkeep import ChainCheck

T = TypeVar("T")
# An event and its owner.
_Sent = tuple[JsonObject, str]


class Refused(Exception):
    """Raised to answer a request with an error status, a code and a message."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Service:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.store = engine, engine.store
        self.chain = ChainCheck(engine.store)
        self.approvals = Approvals(engine.store)
        self._breaker = CircuitBreaker()
        self._keys: GroupCommit[str, Key | None] = GroupCommit(lambda secrets: self.quick(self._find_keys, secrets))
        self._verdicts: GroupCommit[_Sent, JsonObject] = GroupCommit(self._judge_together)

    async def quick(self, work: Callable[..., T], *args: object) -> T:
        """One short transaction. On a local file that costs less than the hop to a thread would."""
        return work(*args) if self.store.is_local else await self.slow(work, *args)

    async def slow(self, work: Callable[..., T], *args: object) -> T:
        return await run_in_threadpool(work, *args)

    async def caller(self, request: Request, *roles: str) -> Key:
        """The bearer key, which must have one of these roles. It is looked up each time, so revoking is instant."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        key = await self.key_for(secret.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            raise Refused(401, "unauthorized", "Send a key from `openbox-governance keys create` as a bearer token.")
        if key.role not in roles:
            raise Refused(403, "forbidden", f"This needs a key with the role {' or '.join(roles)}, not {key.role}.")
        return key

    def key_for(self, secret: str) -> Awaitable[Key | None]:
        return self._keys.ask(secret)

    async def signed_in(self, secret: str) -> Key | None:
        """The key that a console session stands for."""
        return await self.quick(self._find_session, secret) if secret else None

    def verdict(self, event: JsonObject, owner: str, size: int = 0) -> Awaitable[JsonObject]:
        """A shared store takes each event alone, since a group would hold many chains and keep other replicas out."""
        if self.store.is_local:
            return self._verdicts.ask((event, owner), size)
        return self.verdict_alone(event, owner)

    async def verdict_alone(self, event: JsonObject, owner: str) -> JsonObject:
        """In a transaction of its own, off the event loop."""
        return (await self.slow(self._evaluate, [(event, owner)]))[0]

    async def poll(self, run_id: str, activity_id: str, owner: str) -> ApprovalStatus | None:
        return await self.quick(self._breaker.write, self.engine.poll, run_id, activity_id, owner)

    def _find_keys(self, secrets: list[str]) -> list[Key | None]:
        with self.store.read() as tx:
            found = {secret: keys.by_secret(tx, secret) for secret in set(secrets)}
        return [found[secret] for secret in secrets]

    def _find_session(self, secret: str) -> Key | None:
        with self.store.read() as tx:
            return sessions.key_of(tx, secret)

    def _evaluate(self, sent: list[_Sent]) -> list[JsonObject]:
        events = [(read_event(raw), owner) for raw, owner in sent]
        verdicts = self.engine.evaluate_all(events)
        return [write_verdict(verdict, event) for verdict, (event, _) in zip(verdicts, events, strict=True)]

    async def _judge_together(self, sent: list[_Sent]) -> Sequence[JsonObject | Exception]:
        try:
            return self._breaker.write(self._evaluate, sent)
        except Exception as fault:
            if len(sent) == 1:
                return [fault]
        # None of them was kept. One agent's bad event must not fail another's.
        return [answer for each in sent for answer in await self._judge_together([each])]


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
