"""How a value is written on a page, so that two different values never look the same."""

import json
import re
from datetime import UTC, datetime

from markupsafe import Markup

from ...plain_text import visible
from ...store.clock import as_datetime

# What a reader would take for a number, true, false, null, a list, an object or quoted text.
_LOOKS_LIKE_JSON = re.compile(r'["\[{].*|true|false|null|-?\d+(\.\d+)?([eE][-+]?\d+)?', re.DOTALL)


def lines(text: str) -> Markup:
    """Escaped text that keeps its line breaks. Every other hidden character is written out."""
    return Markup("\n").join(visible(line) for line in re.split(r"\r?\n", text))


def as_typed(value: object) -> str:
    """Text as it is, and anything else as JSON. Text is quoted where it could pass for something else."""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f'"{value}"' if not value or value != value.strip() or _LOOKS_LIKE_JSON.fullmatch(value) else value


def clipped(text: str, room: int) -> str:
    """The text, or as much of its start as takes about this many bytes of a page, and an ellipsis."""
    kept = text[:room]
    while len(lines(kept).encode()) > room:
        kept = kept[: len(kept) * 3 // 4]
    return text if kept == text else f"{kept}…"


def moment(at: datetime | str | int) -> datetime:
    """A time in UTC, from a datetime, ISO text or the store's microseconds."""
    if isinstance(at, int):
        return as_datetime(at)
    return (datetime.fromisoformat(at) if isinstance(at, str) else at).astimezone(UTC)
