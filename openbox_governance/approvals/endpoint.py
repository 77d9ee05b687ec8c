"""One signed post to a webhook, and when to try again, as the Standard Webhooks specification has them."""

import base64
import hmac
import json
import logging
import random
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from openbox_core.errors import OpenBoxConfigError

from ..protocol.retry_after import read_retry_after
from ..protocol.urls import is_loopback, web_address

# The specification recommends 15 to 30.
TIMEOUT_SECONDS = 20.0
_LONGEST_RETRY_AFTER_SECONDS = 3600.0
_SHORTEST_KEY = 24
_OVERLOADED = (429, 502, 503, 504)
_PASSING = (408, 425, 429)

_is_posting: ContextVar[bool] = ContextVar("openbox_is_posting", default=False)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why one attempt failed. `cause` holds no part of an address."""

    cause: str
    # The receiver as a whole is down or overloaded, so other messages should wait too.
    throttles: bool = False
    # It wants no more messages.
    is_gone: bool = False
    retry_after: float = 0.0
    # It read this message and turned it down, so trying again soon is unlikely to help.
    is_refusal: bool = False

    def wait(self, attempts: int, first: float, longest: float) -> float:
        """Seconds until the next attempt: they double, with jitter, and are no fewer than the receiver asked for."""
        backoff = min(first * 2.0 ** min(attempts - 1, 32), longest)
        return max(backoff * random.uniform(1, 1.2), self.retry_after)


class Endpoint:
    def __init__(self, url: str, key: bytes) -> None:
        import httpx

        address = web_address(str(url).strip())
        if address is None or not (address.scheme == "https" or is_loopback(address.host)):
            raise OpenBoxConfigError("A webhook's url must start with https://, or with http:// on loopback.")
        self._url, self.host, self._is_local = address, address.host, is_loopback(address.host)
        self._key = key
        try:
            self._tls = httpx.create_ssl_context()  # slow, so not left for the moment of exit
        except OSError as fault:
            raise OpenBoxConfigError(f"The certificates in SSL_CERT_FILE cannot be read: {fault}.") from None
        logging.getLogger("httpx").addFilter(_is_about_another_request)

    def headers(self, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        signature = f"v1,{base64.b64encode(digest).decode()}"
        return {"webhook-id": message_id, "webhook-timestamp": str(timestamp), "webhook-signature": signature}

    def post(self, message_id: str, body: bytes) -> Failure | None:
        """Make one attempt. Any reply but 2xx is a failure."""
        import httpx

        headers = self.headers(message_id, int(time.time()), body) | {"content-type": "application/json"}
        token = _is_posting.set(True)
        try:
            # Plain text for loopback must not leave through a proxy. The reply's body is never read.
            with (
                httpx.Client(verify=self._tls, timeout=TIMEOUT_SECONDS, trust_env=not self._is_local) as client,
                client.stream("POST", self._url, content=body, headers=headers, follow_redirects=False) as reply,
            ):
                status, asked = reply.status_code, read_retry_after(reply.headers.get("retry-after", ""))
        except httpx.HTTPError as fault:
            return Failure(type(fault).__name__, throttles=True)
        finally:
            _is_posting.reset(token)
        if 200 <= status < 300:
            return None
        asked = min(asked, _LONGEST_RETRY_AFTER_SECONDS)
        is_refusal = status < 500 and status not in _PASSING and not asked
        return Failure(f"the reply was {status}", status in _OVERLOADED or asked > 0, status == 410, asked, is_refusal)


def payload(kind: str, data: Mapping[str, Any], at: float) -> bytes:
    when = datetime.fromtimestamp(at, UTC).isoformat()
    return json.dumps({"type": kind, "timestamp": when, "data": data}, default=dict, sort_keys=True).encode()


def read_secret(secret: str) -> bytes:
    try:
        text = secret.strip().removeprefix("whsec_")
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (AttributeError, TypeError, ValueError):
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise OpenBoxConfigError(
            f"A webhook's secret must be whsec_ and then at least {_SHORTEST_KEY} random bytes in base64. "
            'Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key


def _is_about_another_request(_: logging.LogRecord) -> bool:
    """httpx logs each request's whole URL, and a webhook's may hold a token."""
    return not _is_posting.get()
