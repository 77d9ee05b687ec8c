"""An agent's text and numbers, written so that CEL reads them as exactly that."""

import re
from collections.abc import Iterable

from ..plain_text import visible

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_RESERVED = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|namespace|package|return|var"
    "|void|while"
)


def literal(value: str | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return f'"{"".join(map(_character, value))}"' if isinstance(value, str) else repr(value)


def one_of(subject: str, values: Iterable[str | float]) -> str:
    written = sorted(map(literal, values))
    return f"{subject} == {written[0]}" if len(written) == 1 else f"{subject} in [{', '.join(written)}]"


def argument(key: str) -> str:
    return f"args.{key}" if _is_name(key) else f"args[{literal(key)}]"


def lacks_argument(key: str) -> str:
    return f"!has(args.{key})" if _is_name(key) else f"!({literal(key)} in args)"


def _is_name(key: str) -> bool:
    return bool(_NAME.fullmatch(key)) and not _RESERVED.fullmatch(key)


def _character(char: str) -> str:
    if char in '\\"':
        return f"\\{char}"
    # A person reviews the draft, so nothing in it may be invisible.
    if visible(char) == char:
        return char
    return f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08x}"
