"""A governed copy of an `openai` client. Every HTTP call of a client goes through its `request` method."""

import re
from typing import Any, NoReturn, TypeVar

from openai import AsyncOpenAI, OpenAI
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from ..kit import ClientCall, Routes, refuse_route
from . import _compat
from .chat import ChatCompletions
from .responses import Responses

Client = TypeVar("Client", bound=OpenAI | AsyncOpenAI)

_CHAT = ChatCompletions()
_ROUTES = Routes(
    {"chat/completions": _CHAT, "responses": Responses()},
    warned=r"(audio|containers|conversations|embeddings|files|images|moderations|uploads|vector_stores|videos)(/.*)?"
    r"|responses/input_tokens|.*/cancel",
)


def govern(client: Client, governance: Governance) -> Client:
    """A copy of the client whose model calls are governed, as are those of its own copies. `client` does not change."""
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise OpenBoxConfigError(f"govern() takes an OpenAI or AsyncOpenAI client, not {type(client).__name__}.")
    governed: Client = _install(client.copy(), governance)
    return governed


def _install(client: Any, governance: Governance) -> Any:
    request, copy = client.request, client.copy

    def governed(cast_to: Any, options: Any, **settings: Any) -> Any:
        if (call := _call_for(client, governance, options)) is None:
            return request(cast_to, options, **settings)
        response = call.send(lambda body: request(cast_to, _compat.unparsed(options, body), **settings))
        return response.parse() if _compat.needs_parsing(response, options) else response

    async def governed_async(cast_to: Any, options: Any, **settings: Any) -> Any:
        if (call := _call_for(client, governance, options)) is None:
            return await request(cast_to, options, **settings)
        response = await call.send_async(lambda body: request(cast_to, _compat.unparsed(options, body), **settings))
        return await response.parse() if _compat.needs_parsing(response, options) else response

    client.request = governed_async if isinstance(client, AsyncOpenAI) else governed
    client.copy = client.with_options = lambda **options: _install(copy(**options), governance)
    _compat.before_websocket(client, _refuse_websocket)
    return client


def _call_for(client: Any, governance: Governance, options: Any) -> ClientCall | None:
    if (api := _ROUTES.api_for(options.method, options.url)) is None:
        return None
    body = _compat.body_of(options)
    if isinstance(body, dict) and body.get("background"):
        raise refuse_route("a background response")
    # Azure takes the model of a chat completion from the address, whatever the body says.
    deployment = re.search(r"/deployments/([^/]+)", client.base_url.path) if api is _CHAT else None
    return ClientCall(governance, api, body, deployment[1] if deployment else None)


def _refuse_websocket(*_: object) -> NoReturn:
    raise refuse_route("a WebSocket connection")
