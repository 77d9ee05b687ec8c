"""What a placeholder looks like: whole, damaged, or quoted from outside."""

import functools
import re
from collections.abc import Callable, Container, Iterable
from typing import Any

from .redactor import BUILT_IN, MAX_DEPTH, Redactor, Unscannable

NUMBERED = re.compile(r"<([A-Z][A-Z0-9_]{0,63})_[0-9]{1,7}>")
_OPENING, _CLOSING = r"<|&lt;|%3c|\\u003c|[＜‹〈⟨]", r"\\?>|&gt;|%3e|\\u003e|[＞›〉⟩]"  # noqa: RUF001
# A shorter start of a label, such as "<SEC", is too common to be taken for a placeholder that was cut off.
_CUT_OFF = re.compile(r"<([A-Z][A-Z0-9_]{3,63})\Z")


def label_of(placeholder: str) -> str:
    """Of a numbered one."""
    return placeholder[1:].rpartition("_")[0]


@functools.lru_cache(maxsize=256)
def any_placeholder(labels: frozenset[str]) -> re.Pattern[str]:
    """Matches a placeholder with one of these labels: plain, numbered or quoted."""
    return re.compile(f"<(?:quoted )?(?:{_either(labels)})(?:_[0-9]+)?>")


BUILT_IN_LABELS = frozenset(kind.label for kind in BUILT_IN.values())


def has_placeholder(labels: frozenset[str], value: object) -> bool:
    """Whether any text or key in this data holds one."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(has_placeholder(labels, item) for item in value)
    return isinstance(value, str) and any_placeholder(labels).search(value) is not None


def gets_placeholder(labels: frozenset[str], masks: Redactor, restored: frozenset[str], value: object) -> bool:
    """Whether a tool would get one, once `masks` have been applied to this data and the `restored` kinds put back."""
    try:
        return has_placeholder(labels, value) or has_placeholder(labels - restored, masks.mask(value))
    except Unscannable:
        return True


def quoted(text: str, labels: Container[str], spared: Container[str] = ()) -> str:
    """The text with its numbered placeholders in a form that stands for nothing."""

    def harmless(match: re.Match[str]) -> str:
        return f"<quoted {match[0][1:]}" if match[1] in labels and match[0] not in spared else match[0]

    return NUMBERED.sub(harmless, text)


def lookalike_names(text: str, labels: frozenset[str]) -> set[str]:
    """Names such as the variable SECRET_1. Once the mark of one is among the issued, `damaged_in` lets it pass."""
    present = frozenset(label for label in labels if f"{label}_" in text)
    found = re.findall(rf"(?<![<\w])(?:{_either(present)})_[0-9]{{1,3}}(?![\w>])", text) if present else ()
    return {f"name {name}" for name in found}


def damaged_in(text: str, labels: frozenset[str], issued: Container[str]) -> str | None:
    """The label of something in the text that was meant as a placeholder, and is not a whole numbered one."""
    text = NUMBERED.sub("\0", text)
    for match in _near_placeholder(labels).finditer(text):
        opening, written, number, closing = match.groups()
        label = re.sub(r"\\?_|[ -]", "_", written.upper())
        is_capitals = written.isupper()
        # A tag such as <secret>, or a variable such as SECRET_1, is ordinary text while no placeholder resembles it.
        if number and f"<{label}_{number.lstrip('0')}>" in issued:
            if opening or closing or (is_capitals and f"name {match[0]}" not in issued):
                return label
        elif is_capitals and (opening or (number and closing)):
            return label
    cut = _CUT_OFF.search(text, max(len(text) - 70, 0))
    return next((label for label in sorted(labels) if cut and f"{label}_".startswith(cut[1])), None)


def with_texts(value: Any, change: Callable[[str], str], depth: int = 0) -> Any:
    """JSON data with each text and key changed. Whatever does not change is the same object."""
    if isinstance(value, str):
        return value if (changed := change(value)) == value else changed
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_DEPTH:
        raise Unscannable(f"it is nested more than {MAX_DEPTH} levels deep")
    old = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    new = [with_texts(item, change, depth + 1) for item in old]
    if all(one is other for one, other in zip(new, old, strict=True)):
        return value
    if isinstance(value, list):
        return new
    if len(mapping := dict(zip(new[::2], new[1::2], strict=True))) < len(value):
        raise Unscannable("two of its keys would read the same")
    return mapping


@functools.lru_cache(maxsize=256)
def _near_placeholder(labels: frozenset[str]) -> re.Pattern[str]:
    label = _either(labels).replace("_", r"(?:\\?_|[ -])")
    return re.compile(
        rf"(?:({_OPENING}) ?|(?<![a-z0-9_]))({label})(?:(?:\\?_|[ -])?([0-9]{{1,20}}))?(?![a-z0-9]|_[a-z])"
        rf"(?: ?({_CLOSING}))?",
        re.IGNORECASE | re.ASCII,
    )


def _either(labels: Iterable[str]) -> str:
    return "|".join(sorted(labels, key=lambda label: (-len(label), label))) or "(?!)"
