"""The OpenAPI document, and the page that shows it."""

import functools
from pathlib import Path
from typing import Any

import yaml
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..store.keys import ROLES
from ..version import __version__
from .console.pages import page
from .console.visits import COOKIE, signed_in
from .protocol import as_json
from .review import READERS
from .service import service_of


@functools.cache
def document() -> dict[str, Any]:
    written: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("openapi.yaml").read_text(encoding="utf-8"))
    written["info"]["version"] = __version__
    return written


async def require_key_or_session(request: Request) -> None:
    service = service_of(request)
    if await service.signed_in(request.cookies.get(COOKIE, "")) is None:
        await service.caller(request, *ROLES)


async def _as_document(request: Request) -> Response:
    await require_key_or_session(request)
    return as_json(document())


async def _as_page(request: Request) -> Response:
    if "authorization" not in request.headers:
        return await signed_in(*READERS)(lambda visit: visit.page("docs", document=document()))(request)
    await service_of(request).caller(request, *ROLES)
    return page("docs", visit=None, document=document())


ROUTES = [Route("/openapi.json", _as_document), Route("/docs", _as_page)]
