"""The application: its routes, and how a fault becomes an answer."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..approvals import NotQualified, NotWaiting
from ..engine import Engine
from ..engine.runs import NotYours
from ..notices import Destination, Dispatcher
from ..protocol.reading import BadEvent
from ..store import StoreError
from ..store.database import BadData
from . import agent_hooks, api, checkpoints, console, protocol, reference, sharing
from .bodies import as_json
from .console.visits import problem_page, wants_page
from .models import ErrorReply
from .rate_limit import RateLimit
from .service import Refused, Service, service_of
from .tls import Certificate
from .upkeep import keeping_up

if TYPE_CHECKING:
    from ..oidc.provider import Provider

log = logging.getLogger("openbox_governance")

_FAULTS: dict[type[Exception], tuple[int, str]] = {
    NotYours: (403, "forbidden"),
    NotQualified: (403, "not_qualified"),
    BadEvent: (400, "bad_event"),
    NotWaiting: (409, "not_waiting"),
    ClientDisconnect: (400, "bad_request"),
}


def create_app(
    engine: Engine,
    *,
    public_url: str | None = None,
    destinations: Sequence[Destination] = (),
    rate_limit: RateLimit | None = None,
    certificate: Certificate | None = None,
    provider: "Provider | None" = None,
    share_policy: bool = False,
) -> Starlette:
    handlers: dict[object, Callable[..., Awaitable[Response]]] = dict.fromkeys(
        (Refused, StoreError, *_FAULTS), _answer_fault
    )
    handlers |= {HTTPException: _answer_no_route, Exception: _answer_crash}
    app = Starlette(
        routes=[
            *protocol.ROUTES,
            *api.ROUTES,
            *checkpoints.ROUTES,
            *sharing.ROUTES,
            *agent_hooks.ROUTES,
            *reference.ROUTES,
            *console.ROUTES,
            api.HEALTH,
        ],
        exception_handlers=handlers,
        lifespan=lambda app: keeping_up(engine.store, app.state.service.watch, app.state.service.notices),
    )
    app.router.redirect_slashes = False  # a redirect would reveal a route to a caller with no key
    notices = Dispatcher(engine.store, destinations, public_url) if destinations else None
    app.state.service = Service(engine, public_url, rate_limit, certificate, provider, notices)
    app.state.hook_threads = {}  # by owner
    engine.policies.is_shared = share_policy
    return app


async def _answer_no_route(request: Request, fault: HTTPException) -> Response:
    try:
        await reference.require_key_or_session(request)
    except (Refused, StoreError) as refusal:
        return await _answer_fault(request, refusal)
    code, what = (
        ("method_not_allowed", "takes another method") if fault.status_code == 405 else ("not_found", "is not a route")
    )
    message = "The console has no page at this address." if wants_page(request) else f"This path {what}. See /docs."
    response = _error_reply(request, Refused(fault.status_code, code, message))
    response.headers.update(fault.headers or {})
    return response


async def _answer_crash(request: Request, fault: Exception) -> Response:
    return _error_reply(request, Refused(500, "internal", "The server failed. Its log has the cause."))


async def _answer_fault(request: Request, fault: Exception) -> Response:
    if isinstance(fault, BadData):
        # Not its own words, which may quote the value.
        service_of(request).log_limit.error(log, "The store cannot hold a value in a request.")
        fault = Refused(422, "cannot_store", "The store cannot hold a value in this request. Do not send it again.")
    elif isinstance(fault, StoreError):
        # It names the store's address, which is no caller's business.
        service_of(request).log_limit.error(log, str(fault))
        fault = Refused(503, "store_unavailable", "The store is not available. Try again.")
    elif not isinstance(fault, Refused):
        fault = Refused(*next(answer for kind, answer in _FAULTS.items() if isinstance(fault, kind)), str(fault))
    return _error_reply(request, fault)


def _error_reply(request: Request, fault: Refused) -> Response:
    service_of(request).metrics.count_error(fault.status, fault.code)
    if wants_page(request):
        return problem_page(request, fault)
    response = as_json(ErrorReply(code=fault.code, message=str(fault)), fault.status)
    if fault.retry_after:
        response.headers["retry-after"] = str(fault.retry_after)
    if fault.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
