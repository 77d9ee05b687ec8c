"""The checks that every page and form goes through."""

import functools
import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import Response

from ..bodies import QUICK_BYTES, read_body
from ..models import MAX_BYTES
from ..review import READERS
from ..service import Refused, Service, service_of
from ..users import User
from .pages import page

COOKIE = "openbox_session"
# Where signing in may lead: one of our pages, with a query that fits in the form, or a request's card.
_PAGE = re.compile(
    r"/(runs|runs/timeline|requests/\w{1,64}|history|grants|overview|policy|docs"
    r"|agents|agents/freeze|agents/freezes/\w{1,64})?(\?[!-~]{1,1000})?"
    r"|/#title-[0-9a-f]{1,64}",
    re.ASCII,
)
_TITLES = {
    403: "You cannot do that",
    404: "Nothing is here",
    500: "Something went wrong",
    503: "The store is not answering",
}


@dataclass(frozen=True)
class Visit:
    """A signed-in person's request for a page. `csrf` is the token that the session's forms must carry."""

    request: Request
    service: Service
    user: User
    csrf: str
    form: dict[str, str]

    @property
    def decides(self) -> bool:
        return self.user.role == "approver"

    @property
    def sees_content(self) -> bool:
        """Whether the page may show, or be searched by, anything that an agent, its user or an approver wrote."""
        return self.user.role in READERS

    @property
    def is_refresh(self) -> bool:
        """Whether the page's script asks, to bring an open page up to date."""
        return "x-shown" in self.request.headers

    @functools.cached_property
    def shown(self) -> dict[str, str]:
        """On a refresh, the id of each live part and list item that the browser has, with the part's version."""
        entries = (entry.partition(":") for entry in self.request.headers.get("x-shown", "").split())
        return {id: version for id, _, version in entries}

    def link(self, **changes: str | None) -> str:
        """This page's address with other values in its query. None takes one out."""
        kept = [(name, value) for name, value in self.request.query_params.multi_items() if name not in changes]
        query = urlencode([(name, value) for name, value in (*kept, *changes.items()) if value])
        return f"{self.request.url.path}?{query}".removesuffix("?")

    def page(self, name: str, status: int = 200, **values: object) -> Response:
        return page(name, status, visit=self, **values)


async def visit_of(request: Request) -> Visit | None:
    """None without a session. The request keeps the visit, so that a page about a fault can show the menu."""
    service, secret = service_of(request), request.cookies.get(COOKIE, "")
    if (user := await service.signed_in(secret)) is None:
        return None
    request.state.visit = visit = Visit(request, service, user, service.store.tag("csrf", secret), {})
    return visit


def signed_in(*roles: str) -> Callable[[Callable[[Visit], Response]], Callable[[Request], Awaitable[Response]]]:
    """A decorator for a page that needs one of these roles. It checks a form's CSRF token, and runs in a thread."""

    def guard(view: Callable[[Visit], Response]) -> Callable[[Request], Awaitable[Response]]:
        @functools.wraps(view)
        async def endpoint(request: Request) -> Response:
            if (visit := await visit_of(request)) is None:
                asked = f"{request.url.path}?{request.url.query}".removesuffix("?")
                return sign_in_page(request, our_page(asked))
            if visit.user.role not in roles:
                raise Refused(403, "forbidden", f"This needs the role {' or '.join(roles)}.")
            if request.method == "POST":
                visit.form.update(await read_form(request, MAX_BYTES))
                if not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf.encode()):
                    raise Refused(403, "csrf", "This form is out of date. Load the page again.")
            return await visit.service.slow(view, visit)

        return endpoint

    return guard


def wants_page(request: Request) -> bool:
    """Whether a fault must be answered with a page. It must for a browser, the page's script, or a session."""
    headers = request.headers
    is_browser = "text/html" in headers.get("accept", "") or "x-shown" in headers
    is_for_programs = "authorization" in headers or request.url.path == "/health"
    return hasattr(request.state, "visit") or (is_browser and not is_for_programs)


def problem_page(request: Request, fault: Refused) -> Response:
    if fault.status == 401:
        return sign_in_page(request, "/")
    title = _TITLES.get(fault.status, "That did not work")
    return page("problem", fault.status, visit=getattr(request.state, "visit", None), title=title, problem=str(fault))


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
