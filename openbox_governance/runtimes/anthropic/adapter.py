"""A governed copy of an `anthropic` client. The gate is its last middleware, so it judges what the others send."""

from collections.abc import Sequence
from typing import Any, TypeVar

from anthropic import APIRequest, Middleware, NotGiven
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from ..kit import ClientCall, Routes
from . import _compat
from .messages import Messages

Client = TypeVar("Client")

_ROUTES = Routes({"messages": Messages()}, warned=r"(files|skills)(/.*)?|messages/count_tokens|.*/cancel")


def govern(client: Client, governance: Governance) -> Client:
    """A copy of the client whose model calls are governed, as are those of its own copies. `client` does not change."""
    if not isinstance(client, _compat.CLIENTS):
        raise OpenBoxConfigError(f"govern() takes an Anthropic or AsyncAnthropic client, not {type(client).__name__}.")
    gates = [each for each in client.middleware if isinstance(each, Gate) and each.governance is not governance]
    governed: Client = _copy(client, [*gates, Gate(governance)])
    return governed


def _copy(client: Any, gates: Sequence["Gate"], **options: Any) -> Any:
    given = options.get("middleware", client.middleware)
    given = client.middleware if isinstance(given, NotGiven) else given or ()
    options["middleware"] = [*(each for each in given if not isinstance(each, Gate)), *gates]
    copied = type(client).copy(client, **options)
    copied.copy = copied.with_options = lambda **options: _copy(copied, gates, **options)
    return copied


class Gate(Middleware):
    def __init__(self, governance: Governance) -> None:
        self.governance = governance

    def handle(self, request: APIRequest, call_next: Any) -> Any:
        if (call := self._call_for(request)) is None:
            return call_next(request)
        return call.send(lambda body: call_next(_compat.with_body(request, body)))

    async def handle_async(self, request: APIRequest, call_next: Any) -> Any:
        if (call := self._call_for(request)) is None:
            return await call_next(request)
        return await call.send_async(lambda body: call_next(_compat.with_body(request, body)))

    def _call_for(self, request: APIRequest) -> ClientCall | None:
        api = _ROUTES.api_for(request.method, request.url)
        return ClientCall(self.governance, api, _compat.body_of(request)) if api else None
