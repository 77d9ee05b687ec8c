"""Taking masked values out of a tool's exception, which may reach a model as text or a log as a traceback."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from ..errors import Refusal

Mask = Callable[[str], str]

_ELLIPSIS = re.compile(r"\.{3,}|…")
# Where a quoted text may have been cut short with no sign of it, as `int()` does.
_END = re.compile(r"""['"\n]|\Z""")
_DEEPEST = 20


class MaskedError(RuntimeError):
    """Stands in for a tool's exception whose text holds a masked value and cannot be changed."""


def masked_error(error: BaseException, mask: Mask) -> BaseException:
    """The same exception, so that `except` still matches, or else a `MaskedError`. Its causes are masked too."""
    done: dict[int, BaseException] = {}
    waiting: list[BaseException] = []

    def visit(each: BaseException) -> BaseException:
        if id(each) not in done:
            # A group's members cannot be replaced, and its `repr` shows them.
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            unfit = [member for member in members if visit(member) is not member]
            is_fit = _mask_in_place(each, mask) and not unfit
            done[id(each)] = each if is_fit else _stand_in(each, mask(_text_of(each, str)))
            waiting.append(each)
        return done[id(each)]

    masked = visit(error)
    for each in waiting:  # it grows, since a chain of retries can be too long for recursion
        kept, is_suppressed = done[id(each)], each.__suppress_context__
        cause, context = (None if link is None else visit(link) for link in (each.__cause__, each.__context__))
        # Not `setattr`, which a frozen dataclass refuses.
        for name, value in (("__cause__", cause), ("__context__", context), ("__suppress_context__", is_suppressed)):
            getattr(BaseException, name).__set__(kept, value)
    return masked


def with_message(error: BaseException, message: str) -> BaseException:
    """The same exception with this text if it has only a text, or else a `MaskedError`."""
    if error.args == (str(error),):
        object.__setattr__(error, "args", (message,))
        if str(error) == message:
            return error
    return _stand_in(error, message)


def without_pieces(text: str, values: Iterable[str]) -> str:
    """The text without the start or the end of a value that was cut short. Whole values stay.

    Errors abridge what they quote, so a model that pads an argument could otherwise read a value in two pieces.
    """
    values = sorted(filter(None, values), key=len, reverse=True)
    if not values:
        return text
    parts = re.split(f"({'|'.join(map(re.escape, values))})", text, flags=re.IGNORECASE)
    for index in range(0, len(parts), 2):
        for value in values:
            part = _without_start(parts[index], value, _ELLIPSIS, 2)
            part = _without_start(part[::-1], value[::-1], _ELLIPSIS, 2)[::-1]
            parts[index] = _without_start(part, value, _END, 4)
    return "".join(parts)


def _without_start(text: str, value: str, cuts: re.Pattern[str], shortest: int) -> str:
    kept: list[str] = []
    done = 0
    for cut in (found.start() for found in cuts.finditer(text)):
        start = text.find(value[:shortest], max(done, cut - len(value)), cut)
        while start >= 0 and not value.startswith(text[start:cut]):
            start = text.find(value[:shortest], start + 1, cut)
        if start >= 0:
            kept += (text[done:start], "" if cuts is _ELLIPSIS else "...")
            done = cut
    return "".join(kept) + text[done:]


def _stand_in(error: BaseException, message: str) -> MaskedError:
    return MaskedError(f"{type(error).__name__}: {message}").with_traceback(error.__traceback__)


def _mask_in_place(error: BaseException, mask: Mask) -> bool:
    """Whether it now shows no value. Runtimes give a model either `str` or `repr` of an error."""
    fields = ("strerror", "filename", "filename2") if isinstance(error, OSError) else ()
    for name in ("args", *fields, *vars(error)):
        value = getattr(error, name, None)
        if (masked := _masked(value, mask, _DEEPEST)) is not value:
            object.__setattr__(error, name, masked)
    texts = (_text_of(error, str), _text_of(error, repr))
    return isinstance(error, Refusal) or all(mask(text) == text for text in texts)


def _masked(value: Any, mask: Mask, depth: int) -> Any:
    """A copy of plain data with the mask applied, or the same object if it needs none."""
    if isinstance(value, str):
        return value if (text := mask(value)) == value else text
    if isinstance(value, bytes):
        data = mask(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return value if data == value else data
    if type(value) is int and abs(value) < 10**40:  # a card's number can be an integer
        return text if (text := mask(str(value))).startswith("<") and text.endswith(">") else value
    if depth and type(value) in (dict, list, tuple, set, frozenset):
        items = list(value.items() if isinstance(value, dict) else value)
        masked = [_masked(item, mask, depth - 1) for item in items]
        if any(new is not old for new, old in zip(masked, items, strict=True)):
            return type(value)(masked)
    return value


def _text_of(error: BaseException, form: Callable[[object], str]) -> str:
    try:
        return form(error)
    except Exception:  # a broken __str__ must not leave the row open
        return ""
