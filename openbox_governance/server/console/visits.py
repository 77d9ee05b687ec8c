"""The checks that every page and form goes through."""

import functools
import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import Response

from ...approvals import NotQualified, NotWaiting
from ..bodies import QUICK_BYTES, read_body
from ..models import MAX_BYTES
from ..service import Refused, Service, service_of
from ..users import User
from .pages import page

COOKIE = "openbox_session"
# Where signing in may lead: one of our pages, with a query that fits in the form, or a request's card.
_PAGE = re.compile(r"/(runs|runs/timeline|overview|docs)(\?[!-~]{1,1000})?|/#title-[0-9a-f]{1,64}")


@dataclass(frozen=True, slots=True)
class Visit:
    """A signed-in person's request for a page. `csrf` is the token that the session's forms must carry."""

    request: Request
    service: Service
    user: User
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
            user = await service.signed_in(secret)
            if user is None:
                asked = f"{request.url.path}?{request.url.query}".removesuffix("?")
                return sign_in_page(request, our_page(asked))
            visit = Visit(request, service, user, service.store.tag("csrf", secret), {})
            try:
                if user.role not in roles:
                    raise Refused(403, "forbidden", f"This needs the role {' or '.join(roles)}.")
                if request.method == "POST":
                    visit.form.update(await read_form(request, MAX_BYTES))
                    if not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf.encode()):
                        raise Refused(403, "csrf", "This form is out of date. Load the page again.")
                return await service.slow(view, visit)
            except NotQualified as fault:
                return visit.page("problem", 403, problem=str(fault))
            except (Refused, NotWaiting) as fault:
                return visit.page("problem", getattr(fault, "status", 409), problem=str(fault))

        return endpoint

    return guard


def sign_in_page(request: Request, then: str, status: int = 401, problem: str | None = None) -> Response:
    service = service_of(request)
    # At the public address, since the browser comes back there and must bring the cookie that this link sets.
    link = service.provider and f"{service.public_url or ''}/sign-in/start?{urlencode({'then': then})}"
    # A browser holds back the session's cookie on a link from another site. The page's script then asks again.
    ask_again = problem is None and request.headers.get("sec-fetch-site") not in ("same-origin", "none")
    return page("sign_in", status, visit=None, problem=problem, then=then, to_provider=link, ask_again=ask_again)


async def read_form(request: Request, limit: int) -> dict[str, str]:
    # The origin is checked too: SameSite treats other ports of this host as ours, and signing in has no CSRF token.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    is_ours = origin in (None, service_of(request).public_url) or str(origin).partition("://")[2] == request.url.netloc
    if not (site == "same-origin" if site else is_ours):
        raise Refused(403, "csrf", "This form was sent from another site.")
    body = await read_body(request, limit)
    return _fields(body) if len(body) < QUICK_BYTES else await service_of(request).slow(_fields, body)


def _fields(body: bytes) -> dict[str, str]:
    # An emptied edit box must not pass for a form that has none.
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def our_page(address: str) -> str:
    return address if _PAGE.fullmatch(address) else "/"
