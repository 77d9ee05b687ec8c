"""The `patterns:` section: regular expressions that are written once, and used in conditions as `patterns.NAME`."""

import json
import re
from collections.abc import Mapping

from .conditions import InvalidCondition
from .conditions.patterns import ONLY_RE2, InvalidPattern, written_pattern
from .conditions.syntax import parse
from .conditions.tokens import tokenize
from .document import Node
from .errors import quote, way_out

Patterns = Mapping[str, str]


def read_named_patterns(section: Node | None) -> Patterns:
    """A list becomes one pattern, which matches if any of its items does."""
    patterns = {}
    for name, (place, node) in (section.entries('"patterns"') if section else {}).items():
        what = f"pattern {quote(name)}"
        if not re.fullmatch(r"(?!(true|false|null|in)$)[A-Za-z_]\w*", name, re.ASCII):
            raise place.error(f"a condition could not name {what}. Use letters, digits and _, and no keyword.")
        items = node.one_or_more(what)
        patterns[name] = ONLY_RE2 + "|".join(f"(?:{_text(item, what)})" for item in items)
        if fault := _fault(patterns[name]):
            # The items are compiled alone only now, since a hook loads the policy for every call.
            item = next((item for item in items if _fault(ONLY_RE2 + _text(item, what))), node)
            raise item.place.error(f"{what} is not a regular expression: {fault}. Put \\ before a sign that is text.")
    return patterns


def written_out(source: str, patterns: Patterns) -> str:
    """The condition with a string in the place of each `patterns.NAME`. Raises `InvalidCondition`."""
    if not patterns or "patterns" not in source:
        return source
    parse(source)  # so that a mistake is placed in the text as its author wrote it
    tokens = tokenize(source)
    for at in reversed(range(len(tokens) - 2)):
        first, dot, name = tokens[at : at + 3]
        if (first.text, dot.text) == ("patterns", ".") and tokens[at - 1].text != ".":
            if name.text not in patterns:
                raise InvalidCondition(f"has no pattern {quote(name.text)}. {way_out(name.text, patterns)}")
            text = json.dumps(patterns[name.text], ensure_ascii=False)
            source = source[: first.offset] + text + source[name.offset + len(name.text) :]
    return source


def _text(item: Node, what: str) -> str:
    """As it is written, because a space at either end is part of a pattern."""
    item.text(what)
    return str(item.value).rstrip("\n")


def _fault(pattern: str) -> str:
    try:
        written_pattern(pattern)
    except InvalidPattern as error:
        return str(error)
    return ""
