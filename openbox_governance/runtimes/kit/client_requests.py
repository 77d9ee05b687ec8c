"""The gate on a provider's own client, at the point where a call is a path, a JSON body and an HTTP response."""

import re
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from openbox_core.errors import OpenBoxConfigError

from ...blocking import block_on
from ...governance import Governance
from ...run.frames import frame_in
from ...run.model_call import ModelCall
from .client_formats import Json, ModelApi, calls_asked_in, objects_in
from .client_replies import GatedReply, ProviderFailed, gated_response
from .tools import is_governed_tool, note_asked, offered, warn_of_ungated, warn_of_unknown_tools

_WAY_OUT = "To do that ungoverned, use the client that you passed to govern()."


def refuse_route(what: str) -> OpenBoxConfigError:
    return OpenBoxConfigError(f"A governed client refuses {what}, which could reach a model past the gate. {_WAY_OUT}")


@dataclass(frozen=True, slots=True)
class Routes:
    """A provider's paths, without their version. A request that writes to any other path is refused."""

    governed: Mapping[str, ModelApi]
    # A pattern for the paths that hold no conversation and run no tool. They go ahead with a warning.
    warned: str

    def api_for(self, method: str, url: str) -> ModelApi | None:
        """The API that governs this request. If there is none, it has warned where that is due, or it raises."""
        method, path = method.upper(), re.sub(r"^v1/", "", urlsplit(url).path.strip("/"))
        if method == "POST" and path in self.governed:
            return self.governed[path]
        is_read, resource = method == "GET", path.partition("/")[0]
        if method == "DELETE" or (is_read and resource == "models"):
            return None
        if not (is_read or (re.fullmatch(self.warned, path) and ".." not in path)):
            raise refuse_route(f"{method} /{path}")
        what = f"What is read from /{resource}" if is_read else f"What is sent to /{resource} by this route"
        warnings.warn(f"{what} is not screened, counted or recorded. {_WAY_OUT}", stacklevel=2)
        return None


class ClientCall:
    """One request for a model's reply.

    `send` takes the body to send, and returns an HTTP response, bare or as the client's unparsed wrapper of one.
    """

    def __init__(self, governance: Governance, api: ModelApi, body: object, model: str | None = None) -> None:
        """Give `model` if something besides the body chooses it."""
        messages = api.messages_in(body) if isinstance(body, dict) else None
        if not isinstance(body, dict) or not isinstance(messages, list) or objects_in(messages) != messages:
            raise OpenBoxConfigError(
                "A governed client cannot read this request. Give its body as JSON data, with a list of messages."
            )
        self._governance, self._api, self._body, self._messages = governance, api, body, messages
        self._call = api.model_call(governance, messages, model=model or api.model_in(body))
        self._hides_usage = False
        self._tools = list(filter(None, map(api.tool_name, objects_in(body.get("tools")))))
        self._ungoverned = {name for name in self._tools if not is_governed_tool(governance, name)}

    def send(self, send: Callable[[Json], Any]) -> Any:
        if self._is_already_gated():
            return send(self._body)
        self._warn()
        call = block_on(self._call.open())
        try:
            with call.bound():
                response = send(self._outgoing())
        except BaseException as error:
            block_on(call.close(error))
            raise
        if not (source := getattr(response, "http_response", response)).is_success:
            block_on(call.close(_failure(source)))
            return response
        gated, is_left_open = self._gated(source)
        if not is_left_open:
            gated.read()
        return _holding(response, gated)

    async def send_async(self, send: Callable[[Json], Awaitable[Any]]) -> Any:
        if self._is_already_gated():
            return await send(self._body)
        self._warn()
        call = await self._call.open()
        try:
            with call.bound():
                response = await send(self._outgoing())
        except BaseException as error:
            await call.close(error)
            raise
        if not (source := getattr(response, "http_response", response)).is_success:
            await call.close(_failure(source))
            return response
        gated, is_left_open = self._gated(source)
        if not is_left_open:
            await gated.aread()
        return _holding(response, gated)

    def _is_already_gated(self) -> bool:
        """Whether a governed runtime is making this request, inside its own gate for this model and prompt."""
        frame = frame_in(self._governance._kernel)
        outer = frame.activity if frame else None
        if not isinstance(outer, ModelCall) or outer.closed or outer.model not in (None, self._call.model):
            return False
        outer.run.check(outer.name)
        # A runtime may take one part of a message for the prompt, where we take all of them.
        return f"\n{outer.masked(outer.prompt)}\n" in f"\n{self._call.prompt}\n"

    def _warn(self) -> None:
        api, tools = self._api, objects_in(self._body.get("tools"))
        for name, effect in api.unscreened:
            if self._body.get(name) is not None:
                warnings.warn(f"With {name} {effect}.", stacklevel=2)
        for tool in filter(api.is_hosted, tools):
            what = f"The {tool.get('type')} tool"
            warnings.warn(f"{what} runs at the provider, so its calls are not gated or recorded.", stacklevel=2)
        if self._tools:
            warn_of_unknown_tools(self._governance, self._tools)
        warn_of_ungated(self._governance, map(api.call_answered_by, self._messages))

    def _note_calls(self, event: Json) -> None:
        """No warning is due yet: the loop may gate a call by hand, or only read its arguments as an answer."""
        if self._ungoverned:
            note_asked(self._governance, (call for call in calls_asked_in(event) if call[0] in self._ungoverned))

    def _outgoing(self) -> Json:
        api, body = self._api, self._body
        if (messages := api.outgoing(self._messages, self._call)) != self._messages:
            body = api.with_messages(body, messages)
        body = self._with_offered_tools(body)
        asking = api.asking_for_usage(body) if self._call.needs_usage else body
        self._hides_usage = asking is not body
        return asking

    def _with_offered_tools(self, body: Json) -> Json:
        tools, choice = objects_in(body.get("tools")), list(_texts_in(body.get("tool_choice")))
        kept = offered(self._governance, tools, self._api.tool_name, choice)
        if len(kept) == len(tools) or (not kept and {"required", "any"} & set(choice)):
            return body
        if kept:
            return body | {"tools": kept}
        # Providers reject these settings in a request that has no tools.
        return {name: body[name] for name in body if name not in ("tools", "tool_choice", "parallel_tool_calls")}

    def _gated(self, source: Any) -> tuple[Any, bool]:
        """The HTTP response with the gate on its body, and whether it is a stream that the caller is left to read."""
        self._call.is_answering = True
        kind, asked = source.headers.get("content-type", "").lower(), bool(self._body.get("stream"))
        is_stream = "event-stream" in kind or (asked and "json" not in kind)
        reply = GatedReply(self._call, self._api, self._note_calls, is_stream=is_stream, hides_usage=self._hides_usage)
        return gated_response(source, reply), is_stream and asked and not source.is_closed


def _failure(source: Any) -> ProviderFailed:
    """For the record. The client raises its own error for the status, or tries again."""
    return ProviderFailed(f"The provider answered with status {source.status_code}.")


def _holding(response: Any, gated: Any) -> Any:
    if not hasattr(response, "http_response"):
        return gated
    response.http_response = gated
    return response


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)
