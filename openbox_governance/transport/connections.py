"""Connections to a policy server: TLS, proxies, and telling an outage from a setting that can never work."""

import functools
import math
import os
import ssl
import time
from contextvars import ContextVar
from typing import Any, cast
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from ..protocol.batches import BATCH_HEADER
from ..protocol.urls import is_loopback
from ..protocol.verdicts import Outage, Unanswered
from .sockets import Sockets

# What the current attempt got. The base client's errors have no status, headers or body.
outcomes: ContextVar[list[httpx.Response | Exception]] = ContextVar("openbox_outcomes")

_TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_parsed = functools.lru_cache(maxsize=32)(httpx.URL)
_PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY")
# These TLS errors mean only that the connection was cut.
_CUT_OFF = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Client(httpx.AsyncClient):
    """Posts with less work than httpx would, which parses the address and looks for cookies each time."""

    async def post(self, url: httpx.URL | str, **given: Any) -> httpx.Response:
        if given.keys() != {"content", "headers"}:
            return await super().post(url, **given)
        headers = {"Accept": "*/*", **given["headers"]}
        request = httpx.Request("POST", _parsed(url), content=given["content"], headers=headers, cookies=self.cookies)
        response = await self._transport.handle_async_request(request)
        response.request = request
        if "set-cookie" in response.headers:  # a load balancer may keep us to one server with it
            self.cookies.extract_cookies(response)
        return response


class Connections(httpx.AsyncBaseTransport):
    """Sends each request, and adds its response or its fault to `outcomes`."""

    def __init__(self) -> None:
        # One transport for each request in flight: httpcore's pool costs the square of its size on every request.
        self._idle: dict[str | None, list[httpx.AsyncBaseTransport]] = {}
        self.heard_at = self.batches_offered_at = -math.inf

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        proxy = _proxy_for(request.url)
        try:
            response = await self._send(request, proxy)
        except Exception as fault:
            outcomes.get().append(_explained(fault, proxy))
            raise
        if response.status_code < 500:
            self.heard_at = time.monotonic()
            if BATCH_HEADER in response.headers:
                self.batches_offered_at = self.heard_at
        outcomes.get().append(response)
        return response

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()

    async def _send(self, request: httpx.Request, proxy: str | None) -> httpx.Response:
        idle = self._idle.setdefault(proxy, [])
        transport = idle.pop() if idle else _transport(proxy)
        try:
            response = await transport.handle_async_request(request)
            try:
                await response.aread()
            finally:
                await response.aclose()
        finally:
            idle.append(transport)
        return response


class _OneConnection:
    """Takes the place of httpcore's pool for one request at a time, which needs none of its locks and queues."""

    def __init__(self, pool: httpcore.AsyncConnectionPool) -> None:
        self._create = pool.create_connection
        self._kept: httpcore.AsyncConnectionInterface | None = None

    async def handle_async_request(self, request: httpcore.Request) -> httpcore.Response:
        origin, kept = request.url.origin, self._kept
        if kept is None or not (kept.is_available() and kept.can_handle_request(origin)) or kept.has_expired():
            await self.aclose()
            kept = self._kept = self._create(origin)
        return await kept.handle_async_request(request)

    async def aclose(self) -> None:
        kept, self._kept = self._kept, None
        if kept is not None:
            await kept.aclose()


def _proxy_for(url: httpx.URL) -> str | None:
    """Loopback is never proxied: a proxy would read the key of a plain `http` request, and reach its own machine."""
    if is_loopback(url.host):
        return None
    return _configured_proxy(url.scheme, url.netloc.decode(), *map(os.environ.get, _PROXY_VARIABLES))


@functools.lru_cache(maxsize=8)
def _configured_proxy(scheme: str, authority: str, *_variables: str | None) -> str | None:
    """Cached by the variables that it reads, since the look-up walks the whole environment."""
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@functools.lru_cache(maxsize=1)
def _tls(*_trust_variables: str | None) -> ssl.SSLContext:
    """Shared, because loading the certificates takes a tenth of a second out of a first verdict's time."""
    try:
        return httpx.create_ssl_context()
    except OSError as fault:
        raise Unanswered(f"the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be read ({fault})") from None


def _transport(proxy: str | None) -> httpx.AsyncBaseTransport:
    tls = _tls(*map(os.environ.get, _TRUST_VARIABLES))
    try:
        transport = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy)
    except (ValueError, ImportError, httpx.InvalidURL) as fault:
        # Not the library's own words, which may quote the proxy's password.
        cause = "SOCKS needs the package socksio" if isinstance(fault, ImportError) else "its address is not understood"
        raise httpx.ProxyError(cause) from None
    # httpx has no public way to either setting.
    transport._pool._network_backend = Sockets()
    transport._pool = cast(httpcore.AsyncConnectionPool, _OneConnection(transport._pool))
    return transport


def _explained(fault: Exception, proxy: str | None) -> Exception:
    """A request that can never be sent is no outage: `fail_open` would let everything through for good."""
    if not isinstance(fault, httpx.TransportError) or isinstance(
        fault, httpx.UnsupportedProtocol | httpx.LocalProtocolError
    ):
        return fault
    tls = _tls_error_behind(fault)
    if isinstance(tls, ssl.SSLCertVerificationError):
        return Unanswered(
            f"the policy server's certificate is not trusted ({tls.verify_message}). "
            "Check api_url, or set SSL_CERT_FILE to the certificate of the authority that signed it"
        )
    if tls is not None and not isinstance(tls, _CUT_OFF):
        return Unanswered(f"TLS with the policy server failed ({tls.reason}). Check the scheme and port in api_url")
    cause = f"{type(fault).__name__} {fault}".strip()
    if proxy is None:
        return Outage(f"the policy server could not be reached ({cause}). Check api_url and the network")
    # A proxy answers with a 5xx when the server behind it is down. Any other refusal is the proxy's own.
    kind = Unanswered if isinstance(fault, httpx.ProxyError) and not str(fault).startswith("5") else Outage
    scheme, _, rest = proxy.partition("://")
    return kind(
        f"the policy server could not be reached through the proxy {scheme}://{rest.rpartition('@')[2]} ({cause}). "
        "Check HTTPS_PROXY and ALL_PROXY, or add the server's host to NO_PROXY"
    )


def _tls_error_behind(fault: BaseException | None) -> ssl.SSLError | None:
    while fault is not None and not isinstance(fault, ssl.SSLError):
        fault = fault.__cause__ or fault.__context__
    return fault
