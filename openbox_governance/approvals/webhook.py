"""Signed messages about requests and decisions, by the Standard Webhooks convention."""

import hashlib
import logging
import time
from collections.abc import Mapping
from typing import Any

from openbox_core.errors import OpenBoxConfigError, OpenBoxNetworkError

from ..observe import ApprovalDecided, ApprovalRequested
from .endpoint import Endpoint, payload, read_secret

log = logging.getLogger("openbox_governance")

_TYPES = {ApprovalRequested: "approval.requested", ApprovalDecided: "approval.decided"}
# Later messages wait in memory meanwhile, so a receiver that asks for more patience loses this one.
_LONGEST_WAIT_SECONDS = 300.0


class NotDelivered(OpenBoxNetworkError):
    """The receiver did not accept a message."""


class Webhook:
    """A listener that posts requests and decisions. `send` and `headers` work without a `Governance`."""

    def __init__(self, url: str, secret: str, *, attempts: int = 8) -> None:
        if isinstance(attempts, bool) or not isinstance(attempts, int) or attempts < 1:
            raise OpenBoxConfigError("A webhook's attempts must be a whole number, 1 or more.")
        self._endpoint = Endpoint(url, read_secret(secret))
        self._attempts = attempts
        self._is_gone = False

    def __repr__(self) -> str:
        return f"<Webhook to {self._endpoint.host}>"  # the rest of a URL may hold a token

    def __call__(self, event: object) -> None:
        if isinstance(event, ApprovalRequested | ApprovalDecided):
            data = dict(vars(event))
            try:
                self.send(_TYPES[type(event)], data, at=data.pop("time"))
            except NotDelivered as fault:
                log.warning("%s It was about run %s.", fault, event.run_id)

    def send(self, kind: str, data: Mapping[str, Any], *, at: float | None = None) -> str:
        """Post one message, with retries, and return its id. The same `kind`, `data` and `at` give the same id."""
        body = payload(kind, data, time.time() if at is None else at)
        message_id = f"msg_{hashlib.sha256(body).hexdigest()[:32]}"
        failed, attempts = f"The webhook to {self._endpoint.host} did not deliver {message_id}", 0
        while not self._is_gone:
            if (failure := self._endpoint.post(message_id, body)) is None:
                return message_id
            attempts += 1
            if failure.is_gone:
                self._is_gone = True
            elif failure.is_refusal or attempts == self._attempts or failure.retry_after > _LONGEST_WAIT_SECONDS:
                raise NotDelivered(f"{failed}: {failure.cause}.")
            else:
                time.sleep(failure.wait(attempts, first=0.2, longest=15))
        raise NotDelivered(f"{failed}: the receiver has answered 410 Gone, so nothing more is sent to it.")

    def headers(self, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
        """The three headers that sign `body`."""
        return self._endpoint.headers(message_id, timestamp, body)
