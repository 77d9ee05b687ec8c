"""The OpenAPI document, generated from the routes and their models, and the page that shows it."""

import functools
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..store.keys import ROLES
from ..version import __version__
from . import agent_hooks, api, checkpoints, console, protocol, sharing
from .bodies import MAX_DEPTH, as_json
from .console.pages import page
from .console.visits import signed_in, visit_of
from .models import MAX_BYTES, ErrorReply
from .review import EVERYONE
from .routing import ApiRoute, is_required
from .service import service_of

_REFERENCE = "#/components/schemas/{model}"
_ABOUT = (
    "Send a key as a bearer token. A body is JSON, whatever its Content-Type, "
    f"of up to {MAX_BYTES // 2**20} MB and {MAX_DEPTH} levels."
)


class _WithoutTitles(GenerateJsonSchema):
    """A field's generated title would only repeat its name."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@functools.cache
def document() -> JsonSchemaValue:
    parts = (console, protocol, api, checkpoints, sharing, agent_hooks)
    declared = (api.HEALTH, *(route for part in parts for route in part.ROUTES))
    routes = [each for each in declared if isinstance(each, ApiRoute)]
    shapes = [ErrorReply, *(shape for route in routes for shape in (route.body_model, route.reply))]
    models = [shape for shape in shapes if isinstance(shape, type)]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template=_REFERENCE, schema_generator=_WithoutTitles
    )
    paths: dict[str, JsonSchemaValue] = {}
    for route in routes:
        paths.setdefault(route.path_format, {})[route.method.lower()] = _operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "OpenBox Governance", "description": _ABOUT, "version": __version__},
        "security": [{"key": []}],
        "paths": paths,
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}, "schemas": schemas["$defs"]},
    }


def _operation(route: ApiRoute) -> JsonSchemaValue:
    operation: JsonSchemaValue = {"summary": route.summary, "x-roles": list(route.roles)}
    if not route.roles:
        operation["security"] = []
    if parameters := [*_parameters(route.path_model, "path"), *_parameters(route.query_model, "query")]:
        operation["parameters"] = parameters
    if route.body_model:
        operation["requestBody"] = {"required": is_required(route.body_model), "content": _content(route.body_model)}
    operation["responses"] = {
        "200": {"description": route.outcome, "content": _content(route.reply)},
        "default": {"description": "An error.", "content": _content(ErrorReply)},
    }
    return operation


def _parameters(model: type[BaseModel] | None, where: str) -> Iterator[JsonSchemaValue]:
    if model is None:
        return
    for name, schema in model.model_json_schema(schema_generator=_WithoutTitles)["properties"].items():
        about = {"required": model.model_fields[name].is_required(), "description": schema.pop("description")}
        yield {"name": name, "in": where, **about, "schema": schema}


def _content(shape: type[BaseModel] | str) -> JsonSchemaValue:
    if isinstance(shape, type):
        return {"application/json": {"schema": {"$ref": _REFERENCE.format(model=shape.__name__)}}}
    return {"text/plain": {"schema": {"type": "string", "examples": [shape]}}}


async def require_key_or_session(request: Request) -> None:
    if await visit_of(request) is None:
        await service_of(request).caller(request, *ROLES)


async def _as_document(request: Request) -> Response:
    await require_key_or_session(request)
    return as_json(document())


async def _as_page(request: Request) -> Response:
    if "authorization" not in request.headers:
        return await signed_in(*EVERYONE)(lambda visit: visit.page("docs", document=document()))(request)
    await service_of(request).caller(request, *ROLES)
    return page("docs", visit=None, document=document())


ROUTES = [Route("/openapi.json", _as_document), Route("/docs", _as_page)]
