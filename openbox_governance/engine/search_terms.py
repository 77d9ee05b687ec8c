"""The text by which a waiting request is found. A search ignores letter case and accents."""

import json
import unicodedata
from collections.abc import Iterator

# So that a search of thousands of requests stays quick, it reads only the start of a long value.
_OF_ONE_VALUE = 300
_OF_ALL_VALUES = 3000


def folded(text: str) -> str:
    """The form in which text is searched. It holds nothing that a database would refuse."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    return "".join(char if char.isprintable() else " " for char in letters if not unicodedata.combining(char))


def terms_in(*values: object) -> str:
    text = ""
    for word in _words(list(values)):
        text += f"{word[:_OF_ONE_VALUE]} "
        if len(text) >= _OF_ALL_VALUES:
            break
    return folded(text)


def _words(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)
