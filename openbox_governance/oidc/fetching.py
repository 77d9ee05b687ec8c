"""Requests to the identity provider."""

import asyncio
import json
import re
import ssl
from typing import Any

import httpx

from ..protocol.urls import is_loopback
from ..protocol.values import JsonObject
from . import ProviderFault

WAIT_SECONDS = 10.0
_MOST_BYTES = 2**20


def error_code(said: object) -> str:
    """An OAuth error's code. Anything else is left out, since it may repeat a secret or come from a forged link."""
    return said if isinstance(said, str) and re.fullmatch(r"[a-z_]{1,40}", said) else "no error code"


async def fetch(tls: ssl.SSLContext, what: str, method: str, url: str, **request: Any) -> tuple[int, JsonObject]:
    """The status, and the body if it is a JSON object. No redirect is followed, since it could carry a secret away."""
    body = bytearray()
    try:
        async with (
            asyncio.timeout(WAIT_SECONDS),
            httpx.AsyncClient(verify=tls, trust_env=not is_loopback(httpx.URL(url).host), timeout=None) as client,
            client.stream(method, url, **request) as reply,
        ):
            async for chunk in reply.aiter_bytes():
                body += chunk
                if len(body) > _MOST_BYTES:
                    raise ProviderFault(f"The provider's {what} is over {_MOST_BYTES:,} bytes.")
    except TimeoutError:
        raise ProviderFault(f"The provider's {what} did not come within {WAIT_SECONDS:g} seconds.") from None
    except (httpx.HTTPError, UnicodeError) as fault:
        # Any other error may quote a header that was sent.
        why = fault if isinstance(fault, httpx.ConnectError) else type(fault).__name__
        raise ProviderFault(f"The provider's {what} could not be fetched: {why}.") from None
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        parsed = None
    return reply.status_code, parsed if isinstance(parsed, dict) else {}


async def fetch_document(tls: ssl.SSLContext, what: str, url: str, **request: Any) -> JsonObject:
    status, document = await fetch(tls, what, "GET", url, **request)
    if status != 200 or not document:
        raise ProviderFault(f"The provider's {what} is not at {url}, which answers {status} without it.")
    return document
