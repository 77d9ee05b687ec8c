"""HTTP to a remote server. Only this file sees its URL and credentials, and no error or answer leaves with them."""

import base64
import json
import logging
import re
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import quote

import httpx2
from mcp.types import INTERNAL_ERROR
from openbox_core.errors import OpenBoxConfigError

from .messages import MAY_HAVE_RUN, error, object_at
from .repair import Lines, repaired

log = logging.getLogger("openbox_governance")

_SECRET_NAME = re.compile("key|token|secret|auth|sig|pass|credential", re.IGNORECASE)
# Replacing anything shorter would mangle ordinary text.
_SHORTEST_SECRET, _SHORTEST_SECRET_PATH = 8, 24
_MAX_REDIRECTS = 3
_CREDENTIALS = "Check the client's Authorization header, or OPENBOX_MCP_AUTHORIZATION."
_CERTIFICATE = "Check its certificate. If a private authority signed it, set SSL_CERT_FILE to that one's PEM file."
_WAYS_OUT = {401: _CREDENTIALS, 403: _CREDENTIALS} | dict.fromkeys(
    (404, 405), "Check that --url is its Streamable HTTP endpoint, which often ends in /mcp."
)


class Endpoint:
    """A checked URL, and the credential that goes with it. Messages show only its origin."""

    def __init__(self, url: str, authorization: str | None) -> None:
        try:
            given = httpx2.URL(url.strip())
        except httpx2.InvalidURL:
            given = httpx2.URL()
        if given.scheme not in ("http", "https") or not given.host or not 0 <= (given.port or 0) < 2**16:
            raise OpenBoxConfigError("--url must be an http or https URL, such as https://example.com/mcp.")
        self.url = given.copy_with(userinfo=b"")
        self.origin = _origin(given)
        self.is_loopback = given.host in ("localhost", "127.0.0.1", "::1")
        # Made here, because a client that ignores the environment's proxies would ignore its certificates too.
        try:
            self.trust = httpx2.create_ssl_context(trust_env=given.scheme == "https")
        except OSError as fault:
            raise OpenBoxConfigError(f"SSL_CERT_FILE must name a file of PEM certificates: {fault}") from None
        self.authorization = (authorization or "").strip() or None
        if self.authorization and not re.fullmatch(r"[!-~]+ +[ -~]+", self.authorization):
            raise OpenBoxConfigError(
                'OPENBOX_MCP_AUTHORIZATION must be the whole value of the header on one line, such as "Bearer TOKEN".'
            )
        if given.userinfo and not self.authorization:
            self.authorization = "Basic " + base64.b64encode(f"{given.username}:{given.password}".encode()).decode()
        self._secrets = [given.password or given.username]
        self._secrets += [value for name, value in given.params.multi_items() if _SECRET_NAME.search(name)]
        if len(given.path) >= _SHORTEST_SECRET_PATH:
            self._secrets.append(given.path)
        if given.scheme == "http" and not self.is_loopback:
            log.warning("%s is not https, so calls and credentials cross the network unencrypted.", self.origin)

    def spellings(self, authorization: str | None) -> list[str]:
        """How a server that quotes a credential would write it in JSON, longest first."""
        secrets = [*self._secrets, (authorization or "").split(" ", 1)[-1].strip()]
        found = {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in (json.dumps(secret)[1:-1], json.dumps(secret)[1:-1].replace("/", r"\/"), quote(secret, ""))
        }
        return sorted(found, key=len, reverse=True)


class HttpClient(httpx2.AsyncClient):
    """One client's requests. Each failure comes back as a JSON-RPC error that names the cause."""

    def __init__(self, endpoint: Endpoint, authorization: str | None) -> None:
        authorization = authorization or endpoint.authorization
        super().__init__(
            headers={b"authorization": authorization.encode("latin-1")} if authorization else None,
            # A tool may be silent for as long as its client cares to wait.
            timeout=httpx2.Timeout(30, connect=10, read=None),
            trust_env=not endpoint.is_loopback,
            verify=endpoint.trust,
        )
        self.has_lost_session = False
        self._endpoint, self._spellings = endpoint, endpoint.spellings(authorization)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        request.url = self._endpoint.url
        try:
            response = await self._follow(request)
            if response.is_success:
                return self._cleaned(request, response)
            try:
                return await self._refusal(request, response)
            finally:
                await response.aclose()
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as fault:
            cause = str(fault) or type(fault).__name__
            way_out = _CERTIFICATE if "CERTIFICATE_VERIFY_FAILED" in cause else "Check --url, and that the server runs."
            return self._failure(request, 502, f"cannot be reached ({cause}). {way_out}")
        except httpx2.RequestError as fault:
            return self._failure(request, 502, f"broke off ({type(fault).__name__}). {MAY_HAVE_RUN}")

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        response = await super().send(request, stream=True)
        for _ in range(_MAX_REDIRECTS):
            onward = response.next_request
            if response.status_code not in (307, 308) or not onward or _origin(onward.url) != self._endpoint.origin:
                break
            await response.aclose()
            response = await super().send(onward, stream=True)
        return response

    async def _refusal(self, request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
        status = response.status_code
        said = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        if status == 404 and request.method == "POST" and "mcp-session-id" in request.headers:
            self.has_lost_session = True
            return self._failure(request, status, "no longer knows this session. Connect again.")
        if status < 400:
            return self._failure(request, 502, f"{said}, a redirect that is not followed. Give --url the final URL.")
        if status not in (401, 403):
            body = self._clean((await response.aread()).decode(errors="replace"))
            if _is_rpc_error(body):
                return httpx2.Response(status, json={"id": None} | json.loads(body), request=request)
        way_out = _WAYS_OUT.get(status, "Its own log may say why.")
        return self._failure(request, status, f"{said}. {way_out}" + (f" {MAY_HAVE_RUN}" if status >= 500 else ""))

    def lost(self, cause: str) -> str:
        """Log that an answer did not arrive whole, and return the same words for the client."""
        said = f"The MCP server at {self._endpoint.origin} gave no usable answer ({cause}). {MAY_HAVE_RUN}"
        log.warning("%s", said)
        return said

    def _failure(self, request: httpx2.Request, status: int, what: str) -> httpx2.Response:
        said = self._clean(f"The MCP server at {self._endpoint.origin} {what}")
        if request.method == "POST":
            log.warning("%s", said)
        body = error(None, INTERNAL_ERROR, said).model_dump(exclude_unset=True)
        return httpx2.Response(status, json=body, request=request)

    def _cleaned(self, request: httpx2.Request, response: httpx2.Response) -> httpx2.Response:
        kept = {name: response.headers[name] for name in ("content-type", "mcp-session-id") if name in response.headers}
        return httpx2.Response(response.status_code, headers=kept, stream=_Body(response, self._clean), request=request)

    def _clean(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, "<SECRET>")
        return repaired(text)


class _Body(httpx2.AsyncByteStream):
    """A response's body, with each message in it cleaned."""

    def __init__(self, response: httpx2.Response, clean: Callable[[str], str]) -> None:
        self._response, self._clean = response, clean

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            yield self._clean((await self._response.aread()).decode(errors="replace")).encode()
            return
        lines = Lines()
        async for chunk in self._response.aiter_bytes():
            yield "".join(self._event_line(line) + "\n" for line in lines.feed(chunk)).encode()
        yield self._event_line(lines.rest()).encode()

    async def aclose(self) -> None:
        await self._response.aclose()

    def _event_line(self, line: str) -> str:
        field, data, message = line.partition("data:")
        return field + data + self._clean(message)


def _origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _is_rpc_error(body: str) -> bool:
    try:
        parsed = object_at(json.loads(body))
    except (ValueError, RecursionError):
        return False
    return parsed.get("jsonrpc") == "2.0" and "code" in object_at(parsed, "error")
