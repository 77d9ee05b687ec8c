"""The routes with which an agent keeps its paused runs on the server. No other key can read them."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field
from starlette.responses import Response

from ..approvals import PausedRun
from ..approvals.views import paused_run_of
from ..engine.checkpoints import Checkpoints, NotResumable, Step
from ..protocol.checkpoints import CLAIM_PATH, FIND_PATH, HOLD_PATH, RESUMABLE_PATH, SAVE_PATH
from ..protocol.reading import text_in
from ..store import paused
from ..store.keys import Key
from ..store.runs import owner_of
from .bodies import as_json
from .models import MAX_BYTES, Body
from .routing import ApiRoute
from .service import Refused, Service

T = TypeVar("T")

_Id = Annotated[str, AfterValidator(lambda value: text_in({"id": value}, "id"))]
_Mark = Annotated[str, Field(max_length=64)]


class ClaimBody(Body):
    """A run, and who asks for it."""

    max_bytes = 32 * 1024

    run_id: _Id
    token: str = Field(
        pattern=r"^[0-9A-Za-z-]{16,64}$",
        description="Random, and new for each resume. A retry repeats it, and each event has it as metadata.claim.",
    )


class SaveBody(ClaimBody):
    """A paused run. Its token is that of the claim, or a new one at the run's first pause."""

    max_bytes = MAX_BYTES

    state: str = Field(description="Text that the server keeps and does not read.")
    marks: dict[_Id, Annotated[list[_Mark], Field(max_length=10)]] = Field(
        max_length=1000, description="For each request that the run waits for, the names under which to find it."
    )


class HoldBody(ClaimBody):
    """What the holder of a claim does with it."""

    step: Step = Field(description="renew keeps the claim, spend rules out another resume, and release gives it up.")


class FindBody(Body):
    """The names to look for."""

    max_bytes = 1024 * 1024

    marks: list[_Mark] = Field(min_length=1, max_length=10_000)


class ResumableBody(Body):
    """Which page to list."""

    max_bytes = 32 * 1024

    after: str | None = Field(None, pattern=r"^[0-9]{1,18} [^\x00]+$", description="From the page before.")
    limit: int = Field(500, ge=1, le=1000)


class DoneReply(BaseModel):
    """The step was taken, now or by an earlier attempt."""

    done: Literal[True]


class ClaimReply(BaseModel):
    """The run is the caller's."""

    state: str
    spent: bool = Field(description="An earlier holder began a call and fell silent. End the run, and retry nothing.")
    lease_seconds: float = Field(description="Renew the claim within this time.")


class WaitingCall(BaseModel):
    """A call of a paused run."""

    workflow_id: str
    run_id: str
    approval_id: str


class FindReply(BaseModel):
    """The calls that have one of the names."""

    calls: list[WaitingCall]


class ResumableReply(BaseModel):
    """One page of runs, oldest first."""

    runs: list[PausedRun]
    after: str | None = Field(description="Pass it as after for the next page. Null on the last.")


async def save(service: Service, key: Key, body: SaveBody) -> DoneReply:
    """Keep a paused run's state, until the run ends."""
    await _do(service, key, lambda own: own.save(body.run_id, body.token, body.state, body.marks))
    return DoneReply(done=True)


async def claim(service: Service, key: Key, body: ClaimBody) -> Response:
    """Take a paused run in order to resume it. One caller gets it, and the others get 409."""

    def claimed(own: Checkpoints) -> Response:
        state, is_spent = own.claim(body.run_id, body.token)
        return as_json(ClaimReply(state=state, spent=is_spent, lease_seconds=paused.CLAIM_SECONDS))

    return await _do(service, key, claimed)


async def hold(service: Service, key: Key, body: HoldBody) -> DoneReply:
    """Renew, spend or release a claim. One that has passed to another token gets 409."""
    await _do(service, key, lambda own: own.hold(body.run_id, body.token, body.step))
    return DoneReply(done=True)


async def find(service: Service, key: Key, body: FindBody) -> FindReply:
    """Find the agent's paused calls by the names that they were saved with."""
    found = await _do(service, key, lambda own: own.find(body.marks))
    return FindReply(calls=[WaitingCall(workflow_id=ids[0], run_id=ids[1], approval_id=ids[2]) for ids in found])


async def resumable(service: Service, key: Key, body: ResumableBody) -> ResumableReply:
    """List the agent's paused runs that wait for no decision, and that nobody is resuming."""
    paused_at, _, run_id = (body.after or "0").partition(" ")
    found = await _do(service, key, lambda own: own.resumable((int(paused_at), run_id), body.limit + 1))
    page = found[: body.limit]
    after = f"{page[-1].paused_at} {page[-1].run_id}" if len(found) > body.limit else None
    return ResumableReply(runs=[paused_run_of(saved) for saved in page], after=after)


async def _do(service: Service, key: Key, work: Callable[[Checkpoints], T]) -> T:
    try:
        return await service.slow(work, Checkpoints(service.store, owner_of(key.name)))
    except NotResumable as refusal:
        raise Refused(409, refusal.code, str(refusal)) from None


ROUTES = [
    # These two finish what the rate limit has let begin. A 429 would lose a paused run, or an approval that is in use.
    ApiRoute("POST", SAVE_PATH, save, ["agent"], "It is kept.", is_limited=False),
    ApiRoute("POST", HOLD_PATH, hold, ["agent"], "Done.", is_limited=False),
    ApiRoute("POST", CLAIM_PATH, claim, ["agent"], "The run's state.", reply=ClaimReply),
    ApiRoute("POST", FIND_PATH, find, ["agent"], "The calls."),
    ApiRoute("POST", RESUMABLE_PATH, resumable, ["agent"], "One page."),
]
