"""Every private name of the `openai` package that the adapter relies on."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from openai._base_client import _merge_mappings
from openai._constants import RAW_RESPONSE_HEADER
from openai._utils._json import openapi_dumps


def body_of(options: Any) -> object:
    """The JSON that the client would send, with `extra_body` merged in. It is None if the body is anything else."""
    body = {} if options.json_data is None else options.json_data
    if options.content is not None or options.files or not isinstance(body, Mapping):
        return None
    return json.loads(openapi_dumps(_merge_mappings(body, options.extra_json or {})))


def _wants_unparsed(options: Any) -> bool:
    """Whether the caller came through `with_raw_response` or `with_streaming_response`."""
    return bool((options.headers or {}).get(RAW_RESPONSE_HEADER))


def unparsed(options: Any, body: object) -> Any:
    """Options that send this body, and make the client return its response before parsing it."""
    headers = {**(options.headers or {})} | ({} if _wants_unparsed(options) else {RAW_RESPONSE_HEADER: "raw"})
    return options.model_copy(update={"json_data": body, "extra_json": None, "headers": headers})


def needs_parsing(response: Any, options: Any) -> bool:
    """Whether only `unparsed` kept the client from parsing it. A caller may also ask for the bare HTTP response."""
    return hasattr(response, "parse") and not _wants_unparsed(options)


def before_websocket(client: Any, refuse: Callable[..., NoReturn]) -> None:
    """Every WebSocket of the package builds its address through this method, before it connects."""
    if not hasattr(client, "_websocket_query_params"):
        raise AttributeError("this version of openai opens WebSockets in a way that the adapter does not know")
    client._websocket_query_params = refuse
