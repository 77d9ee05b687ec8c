"""The JSON routes that read requests back. Docstrings and descriptions here are the text of the OpenAPI document."""

import functools

from pydantic import BaseModel, Field, RootModel

from ..approvals import NotWaiting, PastRequest
from .review import PAGE, READERS
from .routing import ApiRoute
from .service import Refused, Service


class HistoryQuery(BaseModel):
    limit: int = Field(PAGE, ge=1, le=500, description="At most this many.")
    after: str | None = Field(None, description="The id of the last request of the page before.")


class HistoryReply(RootModel[list[PastRequest]]):
    """A list of requests, each with its decisions and its outcome."""


class RequestPath(BaseModel):
    id: str = Field(description="The request's id.")


class PastRequestReply(RootModel[PastRequest]):
    """A request with its decisions and its outcome."""


async def list_history(service: Service, query: HistoryQuery) -> HistoryReply:
    """List all requests, newest first, with values masked as in the record."""
    try:
        return HistoryReply(await service.slow(functools.partial(service.approvals.history, **dict(query))))
    except ValueError as fault:
        raise Refused(400, "bad_request", f"The requests were not listed: {fault}.") from None


async def show_request(service: Service, path: RequestPath) -> PastRequestReply:
    """Show one request, who decided it, and what came of it."""
    try:
        return PastRequestReply(await service.slow(service.approvals.read, path.id))
    except NotWaiting:
        raise Refused(404, "not_found", "There is no such request.") from None


ROUTES = [
    ApiRoute("GET", "/api/v1/approvals/history", list_history, READERS, "One page."),
    ApiRoute("GET", "/api/v1/approvals/{id}", show_request, READERS, "The request."),
]
