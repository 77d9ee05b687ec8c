"""What every route stands on: the engine, where its work runs, and who is asking."""

from collections.abc import Callable
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from ..approvals import Approvals
from ..engine import Engine
from ..store import keys
from ..store.keys import Key
from .chain_check import ChainCheck

T = TypeVar("T")


class Refused(Exception):
    """An answer in the protocol's error shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Service:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.store = engine, engine.store
        self.chain = ChainCheck(engine.store)
        self.approvals = Approvals(engine.store)

    async def quick(self, work: Callable[..., T], *args: Any) -> T:
        """One short transaction. On a local file that costs less than the hop to a thread would."""
        return work(*args) if self.store.is_local else await self.slow(work, *args)

    async def slow(self, work: Callable[..., T], *args: Any) -> T:
        return await run_in_threadpool(work, *args)

    async def caller(self, request: Request, *roles: str) -> Key:
        """The bearer key, which must have one of these roles. It is looked up each time, so revoking is instant."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        key = await self.quick(self.key_for, secret.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            raise Refused(401, "unauthorized", "Send a key from `openbox-governance keys create` as a bearer token.")
        if key.role not in roles:
            raise Refused(403, "forbidden", f"This needs a key with the role {' or '.join(roles)}, not {key.role}.")
        return key

    def key_for(self, secret: str) -> Key | None:
        with self.store.read() as tx:
            return keys.by_secret(tx, secret)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
