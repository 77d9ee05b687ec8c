"""A JSON route, declared once. The declaration checks the key, validates the request and feeds the OpenAPI document."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import get_origin, get_type_hints

from pydantic import BaseModel
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..protocol.values import JsonObject
from .bodies import QUICK_BYTES, Model, as_json, parse_object, read_body, validated
from .models import Body
from .service import Refused, service_of
from .users import user_of_key

Handler = Callable[..., Awaitable[object]]


class ApiRoute(Route):
    """A route whose handler gets, by name, those of these parameters that it has:

    `request`, `service`, `key` (the caller's, which has one of `roles`), `user` (whom that key stands for), and
    `path`, `query` and `body`, each validated by the model in its annotation. The handler's docstring is the route's
    summary, and its return annotation is the reply. `outcome` describes the 200 response. `is_limited`
    says whether the rate limit applies.

    A handler that reads the request or writes the reply by other means names the type to document in `body` or
    `reply`. A `reply` that is a string is an example of a reply in plain text.
    """

    def __init__(
        self,
        method: str,
        path: str,
        handler: Handler,
        roles: Sequence[str],
        outcome: str,
        *,
        body: type[Body] | None = None,
        reply: type[BaseModel] | str | None = None,
        is_limited: bool = True,
    ) -> None:
        takes = get_type_hints(handler)
        self.method, self.roles, self.outcome, self.summary = method, roles, outcome, inspect.getdoc(handler)
        self.reply: type[BaseModel] | str = reply or takes["return"]
        self.path_model: type[BaseModel] | None = takes.get("path")
        self.query_model: type[BaseModel] | None = takes.get("query")
        self.body_model: type[Body] | None = takes.get("body", body)
        self._handler, self._takes, self._is_limited = handler, takes, is_limited
        self._is_raw = list(takes) == ["request", "service", "key", "return"]
        super().__init__(path, self._answer, methods=[method], name=handler.__name__)

    async def _answer(self, request: Request) -> Response:
        service = service_of(request)
        key = await service.caller(request, *self.roles, is_limited=self._is_limited) if self.roles else None
        if self._is_raw:  # Every event comes this way, so it skips the look-up by name.
            reply = await self._handler(request, service, key)
        else:
            user = key and user_of_key(key, service.provider)
            given = {"request": request, "service": service, "key": key, "user": user, **await self._validated(request)}
            reply = await self._handler(**{name: value for name, value in given.items() if name in self._takes})
        if isinstance(reply, Response):
            return reply
        # What people read, such as a run with its steps, can be large.
        is_for_people = self.method == "GET" and key is not None and key.role != "agent"
        return await service.slow(as_json, reply) if is_for_people else as_json(reply)

    async def _validated(self, request: Request) -> dict[str, BaseModel]:
        body_model = self.body_model if "body" in self._takes else None
        sent = await _read_object(body_model, request) if body_model else {}
        parts: dict[str, BaseModel] = {}
        if self.path_model:
            parts["path"] = read_path(self.path_model, request)
        if self.query_model:
            parts["query"] = read_query(self.query_model, request.query_params)
        if body_model:
            parts["body"] = validated(body_model, sent, 400, body_model.error_code)
        return parts


def read_path(model: type[Model], request: Request) -> Model:
    return validated(model, request.path_params, 404, "not_found")


def read_query(model: type[Model], query: QueryParams) -> Model:
    """An empty value counts as absent, since a form sends its empty boxes too."""
    if not all(value.isprintable() for _, value in query.multi_items()):
        raise Refused(400, "bad_request", "A filter must be printable text.")
    given = {
        name: list(filter(None, query.getlist(name))) if get_origin(field.annotation) is list else query.get(name)
        for name, field in model.model_fields.items()
    }
    return validated(model, {name: value for name, value in given.items() if value})


def is_required(model: type[Body]) -> bool:
    """Whether a request must have a body. It may leave out one whose fields are all optional."""
    return any(field.is_required() for field in model.model_fields.values())


async def _read_object(model: type[Body], request: Request) -> JsonObject:
    raw = await read_body(request, model.max_bytes)
    if len(raw) >= QUICK_BYTES:
        return await service_of(request).slow(parse_object, raw)
    return parse_object(raw) if raw or is_required(model) else {}
