"""Python values as the JSON that a policy judges."""

import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

# A JSON object whose keys someone else chose: a tool's arguments, a context, or a message on the wire.
JsonObject = dict[str, Any]

MAX_SIZE = 10 * 1024 * 1024
# A server accepts 64 levels, and the event around a value uses a few.
MAX_DEPTH = 56
_MAX_INT_BITS = 4096
# What a value costs besides its text, so that a million empty lists are not free.
_OVERHEAD = 8
MAX_WORDS = 4000
# Modules whose values are told apart by their text. Any other object's text may leave something out.
_WHOLE_AS_TEXT = ("datetime.", "fractions.", "ipaddress.", "pathlib.", "pydantic.networks.", "uuid.", "zoneinfo.")
_CLIPPED = "[clipped]"
_BINARY = re.compile(r"<\d+ bytes, sha256 ")
_READABLE = re.compile(r"[^\ufffd\x00-\x08\x0e-\x1f]{4,}")


class Unjudgeable(ValueError):
    """The value has no faithful JSON form."""


@dataclasses.dataclass(slots=True)
class Unseen:
    """What the JSON copy of a value does not show."""

    # The names of the types whose copy may be the same for two different values.
    opaque: set[str] = dataclasses.field(default_factory=set)
    # The class of each dataclass and pydantic model in it, in order. Only their fields are copied.
    classes: list[str] = dataclasses.field(default_factory=list)

    def digest(self) -> str | None:
        """Stands for `classes`, so that a grant for `Preview(id=1)` can be kept from covering `Delete(id=1)`."""
        return hashlib.sha256(ascii(self.classes).encode()).hexdigest()[:32] if self.classes else None


class _Copying:
    __slots__ = ("room", "unseen")

    def __init__(self, unseen: Unseen | None) -> None:
        self.room, self.unseen = MAX_SIZE, unseen


def to_json(value: Any, unseen: Unseen | None = None) -> Any:
    """A copy made of JSON types alone. It is never clipped: what is too large or too deep raises.

    What the copy leaves out is noted in `unseen`.
    """
    try:
        return _copy(value, 0, _Copying(unseen))
    except Unjudgeable:
        raise
    except Exception as fault:  # the value's own methods ran
        raise Unjudgeable(f"reading it raised {type(fault).__name__}") from fault


def clipped(text: str) -> str:
    """Free text, kept under `MAX_WORDS` characters. A cut is marked, and leaves no half of a number or an address."""
    if len(text) < MAX_WORDS:
        return text
    words = re.findall(r'[^\s"]+[\s"]*', text[: MAX_WORDS - len(_CLIPPED) - 1])[:-1]
    # Card, account and phone numbers are written in groups, and a redactor knows only whole ones.
    while words and (words[-1].isupper() or re.search(r"\d|^\W+$", words[-1])):
        words.pop()
    return "".join(words) + _CLIPPED


def texts_in(data: Any) -> Iterator[str]:
    """Every key, text and number in JSON data."""
    if isinstance(data, dict):
        for key, item in data.items():
            yield key
            yield from texts_in(item)
    elif isinstance(data, list):
        for item in data:
            yield from texts_in(item)
    elif isinstance(data, str | int | float) and not isinstance(data, bool):
        yield as_text(data)


def as_text(value: str | float) -> str:
    """A number is written out in full, never with an exponent."""
    return format(decimal.Decimal(repr(value)), "f") if isinstance(value, float) else str(value)


def stands_for_bytes(text: str) -> bool:
    """Whether this is what `to_json` makes of bytes that are not UTF-8."""
    return _BINARY.match(text) is not None


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a dataclass or a pydantic model."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields"):
        return dict(value)
    return None


def _copy(value: Any, depth: int, copying: _Copying) -> Any:
    kind = type(value)
    copying.room -= _OVERHEAD + (len(value) if kind is str else 0)
    if copying.room < 0:
        raise Unjudgeable("it is larger than 10 MB")
    if kind is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is bool or value is None:
        return value
    if kind is int:
        if value.bit_length() > _MAX_INT_BITS:
            raise Unjudgeable("it holds an integer of more than 1,000 digits")
        return value
    if kind is float:
        # JSON has no NaN. As text it fails every numeric comparison, which refuses the action.
        return value if math.isfinite(value) else str(value)
    if depth >= MAX_DEPTH:
        raise Unjudgeable(f"it is circular, or nested more than {MAX_DEPTH} levels deep")
    depth += 1
    if kind is list or kind is tuple:
        return [_copy(item, depth, copying) for item in value]
    if kind is dict or isinstance(value, Mapping):
        copied = {str(_copy(key, depth, copying)): _copy(item, depth, copying) for key, item in value.items()}
        if len(copied) != len(value):
            raise Unjudgeable("two of its keys read the same as text")
        return copied
    simpler = _simpler(value)
    if copying.unseen is not None:
        if _loses_detail(value, simpler):
            copying.unseen.opaque.add(kind.__name__)
        if isinstance(simpler, dict):
            copying.unseen.classes.append(kind.__qualname__)
    return _copy(simpler, depth, copying)


def _loses_detail(value: Any, simpler: Any) -> bool:
    if isinstance(value, decimal.Decimal):
        return value.is_finite() and decimal.Decimal(repr(simpler)) != value
    if isinstance(simpler, dict) and not isinstance(value, enum.Enum):
        return _has_state_beyond(value, simpler)
    return (
        isinstance(simpler, str)
        and not isinstance(value, str | enum.Enum | bytes | bytearray | memoryview)
        and not any(f"{kind.__module__}.".startswith(_WHOLE_AS_TEXT) for kind in type(value).__mro__)
    )


def _has_state_beyond(value: Any, fields: dict[str, Any]) -> bool:
    """Whether a dataclass or a pydantic model holds more than its fields, such as a private attribute."""
    if getattr(value, "__pydantic_private__", None):
        return True
    state: Any = object.__getstate__(value)  # its `__dict__`, or that and its slots
    names = (name for part in (state if isinstance(state, tuple) else [state]) for name in part or ())
    return any(
        name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
        for name in names
    )


def _simpler(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | decimal.Decimal):
        return float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _bytes_as_text(bytes(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, Sequence):
        if len(value) > MAX_SIZE // _OVERHEAD:
            raise Unjudgeable("it is larger than 10 MB")
        return list(value)
    if (fields := fields_of(value)) is not None:
        return fields
    # A repr may hold a key or an address, so only a deliberate __str__ is used.
    has_text = any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
    return str(value) if has_text else f"<{type(value).__qualname__}>"


def _bytes_as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        # One stray byte must not hide the text around it from rules and redaction.
        readable = _READABLE.findall(data.decode(errors="replace"))
        return " ".join([f"<{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()}>", *readable])
