"""An agent's text, made safe to show to a person."""

import unicodedata

# Letters and marks that draw nothing, though Unicode calls them printable.
_BLANKS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")


def visible(text: str) -> str:
    """The text with every control, direction and invisible character written as an escape."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(char.encode("unicode_escape").decode() if _hides(char) else char for char in text)


def _hides(char: str) -> bool:
    return not char.isprintable() or char in _BLANKS or "VARIATION SELECTOR" in unicodedata.name(char, "")
