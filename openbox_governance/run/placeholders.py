"""The placeholders of reversible masks, and the values that they stand for.

The engine issues and restores them. The kernel keeps those that its verdicts name, for the text that no verdict
screens: a tool's exception, a refusal, and whatever goes ahead during an outage.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import quote

from ..protocol.redaction import masked_output
from ..protocol.values import JsonObject, Unjudgeable, texts_in, to_json
from .masked_errors import masked_error, without_pieces

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{0,79}_[0-9]{1,7}>")


def placeholder_in(value: object) -> str | None:
    """The first numbered placeholder in it. Raises `Unjudgeable`."""
    return next((found[0] for found in map(PLACEHOLDER.search, texts_in(to_json(value))) if found), None)


class Placeholders:
    """What a run and its sub-agents have been told. It is false while they have been told of none."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        # Those whose values the caller got in a reply.
        self.in_replies: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._values)

    def learn(self, issued: Mapping[str, Any]) -> None:
        self._values.update(issued)

    def saved(self) -> JsonObject:
        """Only the values that replies have shown, which the runtime's saved chat holds anyway."""
        return {name: self._values[name] for name in tuple(self.in_replies)}

    def restore(self, saved: JsonObject) -> None:
        self._values, self.in_replies = dict(saved), set(saved)

    def masked(self, value: Any) -> Any:
        """The value with placeholders in it, or the same object if it needs none. Raises `Unjudgeable`."""
        return _rewritten(value, self._masker()) if self else value

    def put_back(self, value: Any, names: Collection[str]) -> Any:
        """Undo the restoring of these placeholders. Only exact copies count, so that restoring gives the same text."""
        found = {str(self._values[name]): name for name in tuple(names)}
        return _rewritten(value, _replacer(found)) if found else value

    def filled(self, data: Any, names: Collection[str]) -> Any:
        """JSON data with the values of these placeholders in it."""
        values = {name: str(self._values[name]) for name in tuple(names)}
        return _walk(data, lambda text: PLACEHOLDER.sub(lambda found: values.get(found[0], found[0]), text))

    def are_revealed_by(self, value: Any) -> bool:
        """Whether it holds one of the values, or cannot be read."""
        try:
            return self.masked(value) is not value
        except ValueError:
            return True

    def without_pieces(self, value: Any, names: Collection[str]) -> Any:
        """An error's text or data without pieces of these placeholders' values. Raises `Unjudgeable`."""
        values = [str(self._values[name]) for name in names]
        return _rewritten(value, lambda text: without_pieces(text, values)) if values else value

    def masked_error(self, error: BaseException, given: Collection[str] = ()) -> BaseException:
        """The exception without any of the values, or a piece of those that its tool was `given`."""
        if not (self and isinstance(error, Exception)):
            return error
        mask, values = self._masker(), [str(self._values[name]) for name in given]
        return masked_error(error, lambda text: mask(without_pieces(text, values)))

    def _masker(self) -> Callable[[str], str]:
        """It also finds a value in another case, and as `repr`, JSON or a URL spell it."""
        found: dict[str, str] = {}
        for name, value in self._values.copy().items():
            text = str(value)
            escaped = (repr(text)[1:-1], json.dumps(text)[1:-1], quote(text, safe="", errors="replace"))
            found |= dict.fromkeys((*escaped, text), name)
        return _replacer(found, re.IGNORECASE)


def _replacer(placeholders: Mapping[str, str], flags: int = 0) -> Callable[[str], str]:
    """Puts each text's placeholder in its place. The longest text wins, and a placeholder is left whole."""
    texts = sorted(filter(None, placeholders), key=len, reverse=True)
    pattern = re.compile("|".join([f"(?-i:{PLACEHOLDER.pattern})", *map(re.escape, texts)]), flags)
    folded = {text.casefold(): placeholders[text] for text in texts}

    def placeholder_for(found: re.Match[str]) -> str:
        return placeholders.get(found[0]) or folded.get(found[0].casefold(), found[0])

    return lambda text: pattern.sub(placeholder_for, text)


def _rewritten(value: Any, change: Callable[[str], str]) -> Any:
    """Whatever does not change keeps its Python type."""
    sent = to_json(value)
    changed = _walk(sent, change)
    if changed == sent:
        return value
    try:
        return masked_output(value, sent, {"output": changed})
    except ValueError as fault:
        raise Unjudgeable(f"a value in it cannot be masked, because {fault}") from None


def _walk(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {_walk(key, change): _walk(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [_walk(item, change) for item in data]
    # A card's number can be an integer.
    if type(data) is int and PLACEHOLDER.fullmatch(text := change(str(data))):
        return text
    return data
