"""The `redact:` list of a policy file."""

import re
from collections.abc import Iterator, Mapping

from ..document import Node
from ..errors import quote
from .redactor import BUILT_IN, Detector, Redactor
from .restores import Restore, read_restore, require_issuing

PLACES = ("record", "prompt", "tool_args", "tool_result", "reply")
_NAME = re.compile("[A-Za-z][A-Za-z0-9_ -]{0,63}")


def read_redaction(node: Node) -> tuple[Mapping[str, Redactor], list[Restore]]:
    """A redactor for each place that has one, and the entries with `restore`.

    The redactor for "record" masks every kind that any place masks.
    """
    chosen: dict[str, list[Detector]] = {}
    restores = []
    for entry in node.items('"redact"'):
        example = "{find: [email, card], in: [record]}"
        fields = _both(entry, 'an entry of "redact"', "find", "in", example, ("restore", "keep"))
        kinds = [_kind(item) for item in fields["find"].one_or_more('"find"')]
        places = {item.choice('"in"', PLACES) for item in fields["in"].one_or_more('"in"')}
        for place in places | {"record"}:
            chosen.setdefault(place, []).extend(kinds)
        if restore := read_restore(fields, kinds):
            restores.append(restore)
    for restore in restores:
        require_issuing(restore, chosen)
    return {place: Redactor(chosen[place], chosen["record"]) for place in PLACES if place in chosen}, restores


def _both(
    node: Node, what: str, first: str, second: str, example: str, others: tuple[str, ...] = ()
) -> dict[str, Node]:
    fields = node.fields(what, (first, second, *others))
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
