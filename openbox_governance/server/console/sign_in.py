"""Signing in, with a key or through the identity provider, and signing out."""

import asyncio
import logging
import secrets
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...oidc import CALLBACK, Attempt, ProviderFault, SignInFailed
from ...policy.people import Person
from ...store import sessions, sign_ins
from ...store.clock import now
from ...store.keys import Key
from ..review import EVERYONE
from ..service import PAGE_SECONDS, Service, service_of
from .pages import HEADERS, page
from .visits import COOKIE, Visit, our_page, read_form, sign_in_page, signed_in

if TYPE_CHECKING:
    from ...oidc.provider import Provider

# How long a person may take at the provider.
ATTEMPT_SECONDS = 600
_FORM_BYTES = 4096

log = logging.getLogger("openbox_governance")


async def with_key(request: Request) -> Response:
    service = service_of(request)
    form = await read_form(request, _FORM_BYTES)
    key, then = await service.key_for(form.get("key", "").strip()), our_page(form.get("then", ""))
    if key is None or key.role not in EVERYONE:
        return _failed(request, 401, "That is not a current key of an approver, an auditor or a viewer.", then)
    return _with_session(request, RedirectResponse(then, 303), await service.slow(_start_for_key, service, key))


def link_for(key: Key) -> Route:
    """A secret address that signs in whoever opens it as this key. Only the demo has one."""

    async def sign_in(request: Request) -> Response:
        service = service_of(request)
        secret = await service.slow(_start_for_key, service, key)
        return _with_session(request, page("signed_in", visit=None, then="/"), secret)

    return Route(f"/sign-in/{secrets.token_hex(16)}", sign_in)


async def to_provider(request: Request) -> Response:
    """A link leads here, and not a form, since the CSP lets no form end at another site.

    The attempt is kept in a cookie, so any replica can finish it, and a stranger can make us keep nothing.
    """
    provider, then = _provider(request), our_page(request.query_params.get("then", ""))
    ticket = f"{secrets.token_hex(32)}.{now() // 10**6}.{then.encode().hex()}"
    attempt = _attempt(request, ticket)
    response = RedirectResponse(provider.authorization_url(attempt), 303, HEADERS)
    # Lax, because it must come back with a navigation from the provider's site.
    name, secure = _cookie_of(attempt.state), _is_secure(request)
    response.set_cookie(name, ticket, ATTEMPT_SECONDS, path=CALLBACK, secure=secure, httponly=True, samesite="lax")
    return response


async def from_provider(request: Request) -> Response:
    service, provider, state = service_of(request), _provider(request), request.query_params.get("state", "")
    ticket = request.cookies.get(_cookie_of(state), "")
    attempt = _attempt(request, ticket)
    if not ticket or not secrets.compare_digest(state.encode(), attempt.state.encode()):
        return _failed(request, 401, "This sign-in was not started in this browser, or is over. Sign in again.", "/")
    _, started, then = ticket.split(".")
    then = bytes.fromhex(then).decode()
    try:
        if now() // 10**6 - int(started) > ATTEMPT_SECONDS:
            raise SignInFailed("This sign-in took too long. Sign in again.")
        person = await _ask(provider, request, attempt)
        secret = await service.slow(_start_for_person, service, provider, person, state)
        # After a redirect the browser would still be coming from another site, and hold back the strict cookie.
        response = _with_session(request, page("signed_in", visit=None, then=then), secret)
    except ProviderFault as fault:
        service.log_limit.error(log, f"A sign-in through --oidc-issuer failed. {fault}")
        response = _failed(request, 502, "The identity provider is not answering as it should. Try again.", then)
    except SignInFailed as fault:
        response = _failed(request, 401, str(fault), then)
    response.delete_cookie(_cookie_of(state), CALLBACK)
    return response


@signed_in(*EVERYONE)
def sign_out(visit: Visit) -> Response:
    with visit.service.store.write() as tx:
        sessions.end(tx, visit.request.cookies[COOKIE])
        sign_ins.end(tx, visit.request.cookies[COOKIE])
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response


def _provider(request: Request) -> "Provider":
    if (provider := service_of(request).provider) is None:
        raise HTTPException(404)
    return provider


def _attempt(request: Request, ticket: str) -> Attempt:
    """Its values are keyed hashes of the ticket, so a ticket that was changed matches no `state`."""
    service = service_of(request)
    state, nonce, *verifier = (service.store.tag("sign-in", part, ticket) for part in ("state", "nonce", "1", "2"))
    origin = service.public_url or f"{request.url.scheme}://{request.url.netloc}"
    return Attempt(origin + CALLBACK, state, nonce, "".join(verifier))


def _cookie_of(state: str) -> str:
    """Each attempt has its own, so that two tabs can sign in at once."""
    return f"openbox_sign_in_{state[:8]}"


async def _ask(provider: "Provider", request: Request, attempt: Attempt) -> Person:
    try:
        async with asyncio.timeout(PAGE_SECONDS), service_of(request).failed_sign_ins.turn_at_provider(_host(request)):
            return await provider.person_for(attempt, request.query_params)
    except TimeoutError:
        raise ProviderFault("Too many sign-ins are waiting for the provider.") from None


def _failed(request: Request, status: int, problem: str, then: str) -> Response:
    if (seconds := service_of(request).failed_sign_ins.add(_host(request))) is None:
        return sign_in_page(request, then, status, problem)
    response = sign_in_page(request, then, 429, f"{problem} Too many sign-ins have failed, so wait {seconds} seconds.")
    response.headers["retry-after"] = str(seconds)
    return response


def _host(request: Request) -> str:
    return request.client.host if request.client else ""


def _is_secure(request: Request) -> bool:
    return request.url.scheme == "https" or (service_of(request).public_url or "").startswith("https:")


def _with_session(request: Request, response: Response, secret: str) -> Response:
    secure = _is_secure(request)
    response.set_cookie(COOKIE, secret, sessions.LIFE_SECONDS, secure=secure, httponly=True, samesite="strict")
    return response


def _start_for_key(service: Service, key: Key) -> str:
    with service.store.write() as tx:
        return sessions.start(tx, key)


def _start_for_person(service: Service, provider: "Provider", person: Person, state: str) -> str:
    with service.store.write() as tx:
        secret = sign_ins.start(tx, sign_ins.SignIn(provider.metadata.issuer, person.name, person.groups), state)
    if secret is None:
        raise SignInFailed("This sign-in has already been used. Sign in again.")
    return secret


ROUTES = [
    Route("/sign-in", with_key, methods=["POST"]),
    Route("/sign-in/start", to_provider),
    Route(CALLBACK, from_provider),
    Route("/sign-out", sign_out, methods=["POST"]),
]
