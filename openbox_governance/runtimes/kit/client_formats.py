"""The JSON of a provider's API: where its requests and replies hold text, and how that text is replaced."""

import copy
import json
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ...run.conversation import WITHHELD
from ...run.reply import Reply
from .messages import MessageFormat

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class TextField:
    """One place in a reply that holds text. Fields with the same `key` hold one text, whole or as deltas."""

    key: Hashable
    holder: Json
    name: str
    is_delta: bool = False


class ModelApi(MessageFormat[Json]):
    """One API that calls a model. A reply is a list of events, and one that is not streamed is a list of one."""

    has_ungated_results = True
    # Fields of a request that the gate cannot answer for, each with the rest of the sentence that warns of it.
    unscreened: tuple[tuple[str, str], ...] = ()

    def messages_in(self, body: Json) -> Any:
        return body.get("messages")

    def with_messages(self, body: Json, messages: list[Json]) -> Json:
        return body | {"messages": messages}

    def prompts_in(self, message: Json) -> list[str]:
        return [text_of(message)] if message.get("role") == "user" else []

    def is_reply(self, message: Json) -> bool:
        return message.get("role") == "assistant"

    def model_in(self, body: Json) -> str | None:
        """The model that will answer, if that is known."""
        return model if isinstance(model := body.get("model"), str) else None

    def asking_for_usage(self, body: Json) -> Json:
        """The request, changed if its reply would otherwise not count its tokens."""
        return body

    def is_only_usage(self, event: Json) -> bool:
        """Whether the event is one that `asking_for_usage` adds."""
        return False

    @abstractmethod
    def tool_name(self, tool: Json) -> str | None:
        """The name of a tool in a request, if it has one and the application runs it."""

    @abstractmethod
    def is_hosted(self, tool: Json) -> bool:
        """Whether the provider runs this tool."""

    @abstractmethod
    def is_ending(self, event: Json) -> bool:
        """Whether this event tells a reader that the model has finished."""

    @abstractmethod
    def text_fields(self, event: Json) -> Iterable[TextField]: ...

    @abstractmethod
    def usage_in(self, events: list[Json]) -> Reply:
        """A reply with only the token counts."""

    def is_error(self, event: Json) -> bool:
        return bool(event.get("error")) or event.get("type") == "error"

    def text_in(self, events: list[Json]) -> str:
        return "\n".join(_texts(self._fields(events)).values())

    def put_text(self, events: list[Json], text: str) -> None:
        """Change the events so that they hold this text in the place of `text_in(events)`."""
        fields = self._fields(events)
        texts = _texts(fields)
        masked = dict(zip(texts, _spread(text, list(texts.values())), strict=True))
        unsent = dict(masked)
        for field in fields:
            field.holder[field.name] = unsent.pop(field.key, "") if field.is_delta else masked[field.key]
        for event in events:
            _drop_quotations(event)

    def _fields(self, events: list[Json]) -> list[TextField]:
        fields = (field for event in events for field in self.text_fields(event))
        return [field for field in fields if isinstance(text := field.holder.get(field.name), str) and text]


def objects_in(value: object) -> list[Json]:
    """The JSON objects in a list. A server may send null for an empty one."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def calls_asked_in(value: object) -> Iterator[tuple[str, str]]:
    """The tool's name and the id of each call in a reply. The three APIs differ only in where they nest these."""
    if isinstance(value, dict):
        named = next(iter(objects_in([value.get("function"), value.get("custom")])), value)
        name, call_id = named.get("name"), value.get("call_id") or value.get("id")
        if isinstance(name, str) and isinstance(call_id, str):
            yield name, call_id
            return
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from calls_asked_in(each)


def text_of(message: Json, name: str = "content") -> str:
    """All the text under this field of a message, which holds a string or a list of parts."""
    return "\n".join(holder[key] for holder, key in _places(message, name))


def with_text(message: Json, text: str, name: str = "content") -> Json:
    """A copy with this in the place of `text_of(message)`. Parts keep their order and settings."""
    if text == WITHHELD:
        return message | {name: text}
    message = copy.deepcopy(message)
    places = list(_places(message, name))
    for (holder, key), piece in zip(places, _spread(text, [holder[key] for holder, key in places]), strict=True):
        holder[key] = piece
    return message


def parsed_arguments(arguments: Any) -> Any:
    """A tool call's arguments as data, or as they are if the model did not write JSON."""
    try:
        return json.loads(arguments)
    except (TypeError, ValueError):
        return arguments


def _places(holder: Json, name: str) -> Iterator[tuple[Json, str]]:
    value = holder.get(name)
    if isinstance(value, str) and value:
        yield holder, name
    for part in objects_in([value] if isinstance(value, dict) else value):
        # A part's `data` is text only in a plain-text document. Elsewhere it is base64.
        for key in ("text", "refusal", "content", "source", *(("data",) if part.get("type") == "text" else ())):
            yield from _places(part, key)


def _texts(fields: list[TextField]) -> dict[Hashable, str]:
    pieces: dict[Hashable, list[str]] = {}
    for field in fields:
        if not field.is_delta:
            pieces[field.key] = []
        pieces.setdefault(field.key, []).append(field.holder[field.name])
    return {key: "".join(each) for key, each in pieces.items()}


def _spread(text: str, pieces: list[str]) -> list[str]:
    """Cut masked text where its pieces were joined. If a mask changed the number of lines, the first takes it all."""
    lines, counts = text.split("\n"), [piece.count("\n") + 1 for piece in pieces]
    if len(lines) != sum(counts):
        # Not empty, as a provider rejects an empty part.
        return [text, *["…"] * (len(pieces) - 1)][: len(pieces)]
    rest = iter(lines)
    return ["\n".join(next(rest) for _ in range(count)) for count in counts]


def _drop_quotations(value: Any) -> None:
    """Token probabilities spell out the text that was masked, and annotations point into it."""
    if isinstance(value, list):
        for each in value:
            _drop_quotations(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            if name in ("logprobs", "annotations"):
                value[name] = [] if isinstance(each, list) else None
            elif name != "input":  # a tool call's arguments
                _drop_quotations(each)
