"""Every private name of the `anthropic` package that the adapter relies on."""

import json
from collections.abc import Mapping

from anthropic import APIRequest
from anthropic._base_client import AsyncAPIClient, SyncAPIClient, _merge_mappings
from anthropic._utils._json import openapi_dumps

# The clients for Bedrock and Vertex extend these, and not `Anthropic`.
CLIENTS = (SyncAPIClient, AsyncAPIClient)


def body_of(request: APIRequest) -> object:
    """The JSON that the client would send, with `extra_body` merged in. It is None if the body is anything else."""
    options = request.options
    if options.content is not None or options.files or not isinstance(options.json_data, Mapping):
        return None
    return json.loads(openapi_dumps(_merge_mappings(options.json_data, options.extra_json or {})))


def with_body(request: APIRequest, body: object) -> APIRequest:
    changed = request.copy(body=body)
    changed.options.extra_json = None
    return changed
