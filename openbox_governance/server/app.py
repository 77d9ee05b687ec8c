"""The application: its routes, and how a fault becomes an answer."""

import logging
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..approvals import NotWaiting
from ..engine import Engine
from ..engine.family import NotYours
from ..engine.incoming import BadEvent
from ..store import StoreError
from . import api, console, protocol
from .protocol import as_json
from .service import Refused, Service, service_of

log = logging.getLogger("openbox_governance")

_FAULTS: dict[type[Exception], tuple[int, str]] = {
    NotYours: (403, "forbidden"),
    BadEvent: (400, "bad_event"),
    NotWaiting: (409, "not_waiting"),
}


def create_app(engine: Engine) -> Starlette:
    handlers: dict[Any, Any] = dict.fromkeys((Refused, StoreError, *_FAULTS), _answer_fault)
    app = Starlette(
        routes=[*protocol.ROUTES, *api.ROUTES, *console.ROUTES, Route("/health", _health)], exception_handlers=handlers
    )
    app.state.service = Service(engine)
    return app


async def _health(request: Request) -> Response:
    service = service_of(request)
    await service.quick(service.key_for, "")
    return as_json({"status": "ok"})


async def _answer_fault(request: Request, fault: Exception) -> Response:
    if isinstance(fault, StoreError):
        log.error("%s", fault)  # it names the store's address, which is no caller's business
        fault = Refused(503, "store_unavailable", "The store is not available. Try again.")
    elif not isinstance(fault, Refused):
        fault = Refused(*next(answer for kind, answer in _FAULTS.items() if isinstance(fault, kind)), str(fault))
    return as_json({"code": fault.code, "message": str(fault)}, fault.status)
