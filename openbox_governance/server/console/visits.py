"""Signing in, and the checks that every page and form goes through."""

import functools
import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...approvals import NotQualified, NotWaiting
from ...store import sessions
from ...store.keys import Key
from ..bodies import QUICK_BYTES, read_body
from ..models import MAX_BYTES
from ..review import READERS
from ..service import Refused, Service, service_of
from .pages import page

COOKIE = "openbox_session"
_SIGN_IN_BYTES = 4096
# Where signing in may lead: one of our pages, with a query that fits in the form.
_PAGE = re.compile(r"/(runs|runs/timeline|overview|docs)(\?[!-~]{1,1000})?")


@dataclass(frozen=True, slots=True)
class Visit:
    """A signed-in person's request for a page. `csrf` is the token that the session's forms must carry."""

    request: Request
    service: Service
    key: Key
    csrf: str
    form: dict[str, str]

    def page(self, name: str, status: int = 200, **values: object) -> Response:
        return page(name, status, visit=self, **values)


def signed_in(*roles: str) -> Callable[[Callable[[Visit], Response]], Callable[[Request], Awaitable[Response]]]:
    """A decorator for a page that needs one of these roles. It checks a form's CSRF token, and runs in a thread."""

    def guard(view: Callable[[Visit], Response]) -> Callable[[Request], Awaitable[Response]]:
        @functools.wraps(view)
        async def endpoint(request: Request) -> Response:
            service, secret = service_of(request), request.cookies.get(COOKIE, "")
            key = await service.signed_in(secret)
            if key is None:
                asked = f"{request.url.path}?{request.url.query}".removesuffix("?")
                return page("sign_in", 401, visit=None, problem=None, then=_our_page(asked))
            visit = Visit(request, service, key, service.store.tag("csrf", secret), {})
            try:
                if key.role not in roles:
                    raise Refused(403, "forbidden", f"This needs the role {' or '.join(roles)}.")
                if request.method == "POST":
                    visit.form.update(await _form(request, MAX_BYTES))
                    if not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf.encode()):
                        raise Refused(403, "csrf", "This form is out of date. Load the page again.")
                return await service.slow(view, visit)
            except NotQualified as fault:
                return visit.page("problem", 403, problem=str(fault))
            except (Refused, NotWaiting) as fault:
                return visit.page("problem", getattr(fault, "status", 409), problem=str(fault))

        return endpoint

    return guard


async def sign_in(request: Request) -> Response:
    service = service_of(request)
    form = await _form(request, _SIGN_IN_BYTES)
    key, then = await service.key_for(form.get("key", "").strip()), _our_page(form.get("then", ""))
    if key is None or key.role not in READERS:
        return page("sign_in", 401, visit=None, problem="That is not a current approver's or auditor's key.", then=then)
    response = RedirectResponse(then, 303)
    secret, secure = await service.slow(_start, service, key), request.url.scheme == "https"
    response.set_cookie(COOKIE, secret, sessions.LIFE_SECONDS, secure=secure, httponly=True, samesite="strict")
    return response


@signed_in(*READERS)
def sign_out(visit: Visit) -> Response:
    with visit.service.store.write() as tx:
        sessions.end(tx, visit.request.cookies[COOKIE])
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response


async def _form(request: Request, limit: int) -> dict[str, str]:
    # The origin is checked too: SameSite treats other ports of this host as ours, and signing in has no CSRF token.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    ours = site == "same-origin" if site else origin is None or origin.partition("://")[2] == request.url.netloc
    if not ours:
        raise Refused(403, "csrf", "This form was sent from another site.")
    body = await read_body(request, limit)
    return _fields(body) if len(body) < QUICK_BYTES else await service_of(request).slow(_fields, body)


def _fields(body: bytes) -> dict[str, str]:
    # An emptied edit box must not pass for a form that has none.
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _our_page(address: str) -> str:
    return address if _PAGE.fullmatch(address) else "/"


def _start(service: Service, key: Key) -> str:
    with service.store.write() as tx:
        return sessions.start(tx, key)
