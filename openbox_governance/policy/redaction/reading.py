"""The `redact:` list of a policy file."""

import re
from collections.abc import Iterator, Mapping

from ..document import Node
from ..errors import quote
from .redactor import BUILT_IN, Detector, Redactor
from .restores import Restore, read_restore

PLACES = ("record", "prompt", "tool_args", "tool_result", "reply")
_REVERSING = ("restore", "keep")
_NAME = re.compile("[A-Za-z][A-Za-z0-9_ -]{0,63}")


def read_redaction(node: Node) -> Mapping[str, Redactor]:
    """A redactor for each place that has one. The one for "record" masks every kind that any place masks."""
    chosen: dict[str, list[Detector]] = {}
    for fields in map(_entry, node.items('"redact"')):
        kinds = _kinds(fields)
        places = {item.choice('"in"', PLACES) for item in fields["in"].one_or_more('"in"')}
        for place in places | {"record"}:
            chosen.setdefault(place, []).extend(kinds)
    return {place: Redactor(chosen[place], chosen["record"]) for place in PLACES if place in chosen}


def read_restores(node: Node, redactors: Mapping[str, Redactor]) -> list[Restore]:
    """The entries that have `restore`. `redactors` are those of the same list."""
    entries = [fields for fields in map(_entry, node.items('"redact"')) if fields.keys() & _REVERSING]
    return [read_restore(fields, _kinds(fields), redactors) for fields in entries]


def _entry(node: Node) -> dict[str, Node]:
    return _both(node, 'an entry of "redact"', "find", "in", "{find: [email, card], in: [record]}", *_REVERSING)


def _kinds(entry: dict[str, Node]) -> list[Detector]:
    return [_kind(item) for item in entry["find"].one_or_more('"find"')]


def _both(node: Node, what: str, first: str, second: str, example: str, *optional: str) -> dict[str, Node]:
    fields = node.fields(what, (first, second, *optional))
    for key in (first, second):
        if key not in fields:
            raise node.place.error(f"{what} needs {quote(key)}, as in {example}.")
    return fields


def _kind(node: Node) -> Detector:
    if not isinstance(node.value, dict):
        return BUILT_IN[node.choice('"find"', BUILT_IN)]
    fields = _both(node, "a pattern of your own", "name", "pattern", "{name: badge, pattern: 'EMP-[0-9]{6}'}")
    name = fields["name"].text('"name"')
    if not _NAME.fullmatch(name):
        raise fields["name"].place.error(
            f"the name {quote(name)} cannot be a placeholder. Use up to 64 letters, digits, "
            '"_" and "-", and start with a letter.'
        )
    if name.lower() in BUILT_IN:
        raise fields["name"].place.error(f"{quote(name)} is a built-in kind. Give your pattern another name.")
    return _own_kind(name, fields["pattern"])


def _own_kind(name: str, node: Node) -> Detector:
    import re2

    node.text('"pattern"')
    options = re2.Options()
    options.log_errors = False
    try:
        pattern = re2.compile(node.value, options)  # type: ignore[no-untyped-call]
    except (re2.error, UnicodeError) as fault:
        cause = fault.args[0].decode(errors="replace") if isinstance(fault.args[0], bytes) else str(fault)
        raise node.place.error(
            f"the pattern of {quote(name)} is not valid: {quote(cause)}. "
            "Use RE2's syntax, which has no look-around and no back-references."
        ) from None
    if pattern.search(""):
        raise node.place.error(f'the pattern of {quote(name)} matches empty text. Use "+" in place of "*" or "?".')

    def spans(text: str) -> Iterator[tuple[int, int]]:
        return (match.span() for match in pattern.finditer(text) if match.end() > match.start())

    return Detector(name, re.sub("[ -]", "_", name.upper()), spans)
