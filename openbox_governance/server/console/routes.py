"""The console's front door, and the routes of all its pages."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ..routing import ApiRoute
from ..service import service_of
from . import agents, deciding, freezing, grants, history, inbox, overview, policy, runs, sign_in
from .visits import COOKIE

_ALIVE = "hello world"


async def front_door(request: Request) -> Response:
    """The protocol's health check, which answers like /health. A browser gets the console instead."""
    headers = request.headers
    if "text/html" in headers.get("accept", "") or "x-shown" in headers or COOKIE in request.cookies:
        return await inbox.inbox(request)
    await service_of(request).check_health()
    return PlainTextResponse(_ALIVE, headers={"cache-control": "no-store"})


ROUTES = [
    ApiRoute("GET", "/", front_door, (), "The server is up.", reply=_ALIVE),
    *sign_in.ROUTES,
    *deciding.ROUTES,
    *history.ROUTES,
    *grants.ROUTES,
    *runs.ROUTES,
    *overview.ROUTES,
    *agents.ROUTES,
    *freezing.ROUTES,
    *policy.ROUTES,
]
