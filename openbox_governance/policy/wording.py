"""Whole-word matching, with which `vouched` looks for a value in the prompt and in trusted results."""

import re
from collections.abc import Callable

from ..protocol.values import as_text

# A letter is anything but space and common punctuation, so that a combining mark or an invisible character
# cannot end a word early. Scripts that are written without spaces form words of their own.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
_PUNCTUATION = (
    r"!-/:-@\[-^`{-~\u00a1\u00a3\u00a5\u00ab\u00bb\u00bf"
    r"\u2012-\u2027\u20ac\u3001-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
)
_LETTER = rf"[^\s{_PUNCTUATION}{_UNSPACED}]"
# These join the parts of an address, a host or a figure, so no part of one is a word. A possessive joins nothing.
_JOINT = rf"[.\-@+%]++|['\u2019](?![sS](?![^\s{_PUNCTUATION}]|[.\-@+%]++{_LETTER}))|(?<=\d),(?=\d)"
_TOKEN = re.compile(rf"{_LETTER}++(?:(?:{_JOINT}){_LETTER}++)*+|[{_UNSPACED}]++|\s++|.", re.DOTALL)
_DECIMAL = re.compile(r"[0-9]+\.[0-9]*0")
SPACE = " "


class Unvouchable(TypeError):
    """`vouched` was given a value of a type that it does not take."""


def words(text: str) -> list[str]:
    """The text as words, punctuation marks and `SPACE`, in one letter case."""
    return [
        SPACE
        if token.isspace()
        else token.rstrip("0").rstrip(".")
        if token[-1] == "0" and _DECIMAL.fullmatch(token)
        else token
        for token in _TOKEN.findall(_folded(text.strip()))
    ]


def stands_in(value: str, text: str) -> bool:
    """Whether the words of `value` occur in `text`, together and in order."""
    wanted, found = words(value), words(text)
    return bool(wanted) and any(found[at : at + len(wanted)] == wanted for at in range(len(found)))


def vouching(stands: Callable[[str], bool]) -> Callable[[object], bool]:
    """The condition function `vouched`, given a way to look one text up."""

    def vouched(value: object) -> bool:
        if isinstance(value, list):
            # Every item is looked up, so that an approver hears of each one that fails.
            answers = [vouched(item) for item in value]
            return all(answers)
        if isinstance(value, bool) or not isinstance(value, str | int | float | None):
            raise Unvouchable("vouched takes text, a number, null or a list of them")
        return value is None or stands(as_text(value))

    return vouched


def _folded(text: str) -> str:
    # Not casefold: "ß" and "ss", or the Kelvin sign and "k", name different hosts and accounts.
    if text.isascii():
        return text.lower()
    return "".join(low if (low := char.lower()).upper() == char else char for char in text)
