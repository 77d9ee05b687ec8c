"""Signed messages about requests and decisions, by the Standard Webhooks convention."""

import base64
import hashlib
import hmac
import json
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from openbox_core.errors import OpenBoxConfigError, OpenBoxNetworkError

from ..observe import ApprovalDecided, ApprovalRequested
from ..protocol.urls import is_loopback

log = logging.getLogger("openbox_governance")

_TYPES = {ApprovalRequested: "approval.requested", ApprovalDecided: "approval.decided"}
_SHORTEST_KEY = 24
# Short enough that a second try fits in the time that listeners get at exit.
_TIMEOUT_SECONDS = 3.0


class NotDelivered(OpenBoxNetworkError):
    """The receiver did not accept a message."""


class _TryAgain(NotDelivered):
    pass


class Webhook:
    """A listener that posts requests and decisions. `send` and `headers` work without a `Governance`."""

    def __init__(self, url: str, secret: str, *, attempts: int = 8) -> None:
        import httpx

        if isinstance(attempts, bool) or not isinstance(attempts, int) or attempts < 1:
            raise OpenBoxConfigError("A webhook's attempts must be a whole number, 1 or more.")
        try:
            self._url = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            self._url = httpx.URL()
        self._is_local = is_loopback(self._url.host)
        if not self._url.host or self._url.scheme not in (("http", "https") if self._is_local else ("https",)):
            raise OpenBoxConfigError("A webhook's url must start with https://, or with http:// on loopback.")
        self._key = _key(secret)
        self._attempts = attempts
        self._tls = httpx.create_ssl_context()  # slow, so not left for the moment of exit

    def __repr__(self) -> str:
        return f"<Webhook to {self._url.host}>"  # the rest of a URL may hold a token

    def __call__(self, event: object) -> None:
        if isinstance(event, ApprovalRequested | ApprovalDecided):
            data = dict(vars(event))
            try:
                self.send(_TYPES[type(event)], data, at=data.pop("time"))
            except NotDelivered as fault:
                log.warning("%s It was about run %s.", fault, event.run_id)

    def send(self, kind: str, data: Mapping[str, Any], *, at: float | None = None) -> str:
        """Post one message, with retries, and return its id. The same `kind`, `data` and `at` give the same id."""
        import tenacity

        when = datetime.fromtimestamp(time.time() if at is None else at, UTC).isoformat()
        body = json.dumps({"type": kind, "timestamp": when, "data": data}, default=dict, sort_keys=True).encode()
        message_id = f"msg_{hashlib.sha256(body).hexdigest()[:32]}"
        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TryAgain),
            stop=tenacity.stop_after_attempt(self._attempts),
            wait=tenacity.wait_exponential(multiplier=0.2, max=15) + tenacity.wait_random(0, 0.1),
            reraise=True,
        )(self._post, message_id, body)
        return message_id

    def headers(self, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
        """The three headers that sign `body`."""
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        signature = f"v1,{base64.b64encode(digest).decode()}"
        return {"webhook-id": message_id, "webhook-timestamp": str(timestamp), "webhook-signature": signature}

    def _post(self, message_id: str, body: bytes) -> None:
        import httpx

        failed = f"The webhook to {self._url.host} did not deliver {message_id}"
        headers = self.headers(message_id, int(time.time()), body) | {"content-type": "application/json"}
        try:
            # Plain text for loopback must not leave through a proxy. The reply's body is never read.
            with (
                httpx.Client(verify=self._tls, timeout=_TIMEOUT_SECONDS, trust_env=not self._is_local) as client,
                client.stream("POST", self._url, content=body, headers=headers, follow_redirects=False) as reply,
            ):
                status = reply.status_code
        except httpx.HTTPError as fault:
            raise _TryAgain(f"{failed}: {type(fault).__name__}.") from None
        if not 200 <= status < 300:
            error = _TryAgain if status >= 500 or status in (408, 425, 429) else NotDelivered
            raise error(f"{failed}: the reply was {status}.")


def _key(secret: str) -> bytes:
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
