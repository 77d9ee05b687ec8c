"""The JSON routes for freezes. Docstrings and descriptions here are the text of the OpenAPI document."""

import dataclasses
import functools
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel

from ..approvals import NotWaiting
from ..freezes import AddedFreeze, Freeze, Freezes
from ..protocol.values import JsonObject
from .models import Body
from .review import READERS
from .routing import ApiRoute
from .service import Refused, Service
from .users import User


class FreezeBody(Body):
    """All of agent, tool and context that are given must match."""

    model_config = ConfigDict(extra="forbid")
    max_bytes = 32 * 1024

    agent: str | None = Field(None, description="An identity, which is the name of an agent's key.")
    tool: str | None = Field(None, description="A name or a glob. With it, only these calls are blocked.")
    context: JsonObject | None = Field(None, description='Context values. 42 and "42" match each other.')
    all: bool = Field(False, description="Stop everything. It goes without agent, tool and context.")
    reason: str | None = Field(None, description="Agents are told, and the record keeps it. Only all needs none.")


class AddedFreezeReply(RootModel[AddedFreeze]):
    """The freeze, with is_new, halted_runs, and warnings about selectors that match nothing known."""


class FreezesReply(RootModel[list[Freeze]]):
    """A list of freezes, each with id, agent, tool, context, reason, by and added_at."""


class FreezePath(BaseModel):
    id: str = Field(description="The freeze's id.")


class LiftReply(BaseModel):
    """What became of the freeze."""

    id: str
    state: Literal["lifted"]


async def list_freezes(service: Service, user: User) -> FreezesReply:
    """List the freezes in force, oldest first. An auditor gets null for each context value."""
    found = await service.slow(Freezes(service.store).list)
    if user.role != "approver":
        found = [dataclasses.replace(freeze, context=dict.fromkeys(freeze.context)) for freeze in found]
    return FreezesReply(found)


async def add_freeze(service: Service, user: User, body: FreezeBody) -> AddedFreezeReply:
    """Halt the matching runs and refuse new ones or, with tool, block the matching calls, on every replica."""
    try:
        added = await service.slow(functools.partial(Freezes(service.store).add, by=user.name, **dict(body)))
    except ValueError as fault:
        raise Refused(400, "bad_request", f"Nothing was frozen: {fault}.") from None
    return AddedFreezeReply(added)


async def lift_freeze(service: Service, user: User, path: FreezePath) -> LiftReply:
    """End a freeze. The runs that it halted stay halted."""
    try:
        await service.slow(functools.partial(Freezes(service.store).lift, path.id, by=user.name))
    except NotWaiting:
        raise Refused(404, "not_found", "No such freeze is in force.") from None
    return LiftReply(id=path.id, state="lifted")


ROUTES = [
    ApiRoute("GET", "/api/v1/freezes", list_freezes, READERS, "The freezes."),
    ApiRoute("POST", "/api/v1/freezes", add_freeze, ["approver"], "It is in force."),
    ApiRoute("POST", "/api/v1/freezes/{id}/lift", lift_freeze, ["approver"], "Done."),
]
