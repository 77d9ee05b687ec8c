"""YAML text as a tree whose nodes know their line.

The tree is built from parser events, because PyYAML's composer recurses without a limit (in C,
to a crash) and keeps the last of two equal keys. Scalars stay text until the schema says what
they are, so a tool named `no` is not a boolean.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from .errors import Location, PolicyError, quote, way_out

MAX_DEPTH = 32
MAX_NODES = 250_000
_MAX_TEXT = 10 * 1024 * 1024
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True, slots=True)
class Node:
    """A value in the file. Its methods take `what`, the words that name it in an error message."""

    place: Location
    value: "str | list[Node] | dict[str, tuple[Location, Node]] | None"
    # Written without quotes, so that it may stand for a number or a boolean.
    bare: bool = False

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or not self.value.strip():
            raise self._not(what, "text")
        return self.value.strip()

    def items(self, what: str) -> "list[Node]":
        if not isinstance(self.value, list):
            raise self._not(what, "a list")
        return self.value

    def one_or_more(self, what: str) -> "list[Node]":
        if self.value == []:
            raise self.place.error(f"{what} is an empty list. Give it at least one item.")
        return self.value if isinstance(self.value, list) else [self]

    def entries(self, what: str) -> "dict[str, tuple[Location, Node]]":
        """A mapping whose keys the author chooses, with the place of each key."""
        if not isinstance(self.value, dict):
            raise self._not(what, "a mapping of keys to values")
        return self.value

    def fields(self, what: str, known: Collection[str]) -> "dict[str, Node]":
        for stray in self.strays(what, known):
            raise stray
        return {key: node for key, (_, node) in self.entries(what).items()}

    def strays(self, what: str, known: Collection[str]) -> Iterator[PolicyError]:
        """A mistake for each key that is not known."""
        for key, (place, _) in self.entries(what).items():
            if key not in known:
                yield place.error(f"{what} has no key {quote(key)}. {way_out(key, known)}")

    def require(self, what: str, **examples: str) -> None:
        for key, example in examples.items():
            if key not in self.entries(what):
                raise self.place.error(f'{what} needs the key "{key}", such as "{key}: {example}".')

    def peek(self, key: str) -> str | None:
        """The text under a key, if there is any, for naming a mapping before it is checked."""
        entry = self.value.get(key) if isinstance(self.value, dict) else None
        return entry[1].value if entry and isinstance(entry[1].value, str) else None

    def choice(self, what: str, known: Collection[str]) -> str:
        written = self.text(what)
        word = written.lower().replace("-", "_").replace(" ", "_")
        if word not in known:
            raise self.place.error(f"{what} cannot be {quote(written)}. {way_out(word, known)}")
        return word

    def _not(self, what: str, wanted: str) -> Exception:
        kinds: dict[type, str] = {list: "a list", dict: "a mapping"}
        found = kinds.get(type(self.value), "empty")
        if isinstance(self.value, str) and self.value.strip():
            found = quote(self.value)
        return self.place.error(f"{what} must be {wanted}, but it is {found}.")


def parse_document(file: str, text: str) -> Node:
    try:
        return _Builder(file, yaml.parse(text, Loader=_LOADER)).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise Location(file, mark.line + 1 if mark else 1).error(
            f"this is not valid YAML: {problem}. Use plain spaces, and put single quotes around "
            'a value that holds ": " or starts with punctuation.'
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise Location(file, line).error(f"remove the control character U+{error.character:04X}.") from None
    except UnicodeEncodeError as error:
        place = Location(file, text.count("\n", 0, error.start) + 1)
        raise place.error(f"remove the lone surrogate U+{ord(text[error.start]):04X}.") from None


class _Builder:
    def __init__(self, file: str, events: Iterator[Any]) -> None:
        self._file = file
        self._events = events
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        # Both count an alias as all that it stands for.
        self._nodes = 0
        self._characters = 0

    def document(self) -> Node:
        root = Node(Location(self._file, 1), None)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if node.value is None:
                    continue
                if root.value is not None:
                    raise node.place.error('a policy is one YAML document. Remove the "---" above.')
                root = node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        place = Location(self._file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(place, str(event.anchor))
        if depth > MAX_DEPTH:
            raise place.error(f"the policy is nested more than {MAX_DEPTH} levels deep.")
        if event.tag is not None:
            raise place.error('YAML reads a leading "!" as a tag. Put single quotes around the value.')
        nodes, characters = self._nodes, self._characters
        self._count(place, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            bare = not event.style
            node = Node(place, None if bare and event.value in _NULLS else event.value, bare)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(place, list(self._children(depth)))
        else:
            node = Node(place, self._entries(depth))
        if event.anchor:
            self._anchors[event.anchor] = (node, self._nodes - nodes, self._characters - characters)
        return node

    def _alias(self, place: Location, name: str) -> Node:
        if name not in self._anchors:
            raise place.error(
                f"the alias {quote('*' + name)} has no finished anchor above it. If it is a glob, quote it."
            )
        node, nodes, characters = self._anchors[name]
        self._count(place, nodes, characters)
        return node

    def _count(self, place: Location, nodes: int, characters: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._nodes > MAX_NODES or self._characters > _MAX_TEXT:
            raise place.error(
                f"the policy is too large: over {MAX_NODES:,} values or 10 MB with its aliases written out."
            )

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _entries(self, depth: int) -> dict[str, tuple[Location, Node]]:
        entries: dict[str, tuple[Location, Node]] = {}
        children = self._children(depth)
        for key in children:
            name = key.text("a key")
            if name in entries:
                raise key.place.error(
                    f"the key {quote(name)} is already on line {entries[name][0].line}. Keep one of them."
                )
            entries[name] = (key.place, next(children))
        return entries
