"""How a policy names tools: by name, by glob or by label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from .document import Node
from .errors import Location, quote

TOOL_KEYS = ("labels",)


@dataclass(frozen=True, slots=True)
class ToolPattern:
    text: str
    place: Location

    @property
    def is_glob(self) -> bool:
        return "*" in self.text or "?" in self.text or "[" in self.text

    def matches(self, name: str) -> bool:
        return name == self.text or (self.is_glob and fnmatchcase(name, self.text))


class Tools:
    """The `tools:` section."""

    def __init__(self, declared: Mapping[ToolPattern, tuple[ToolPattern, ...]]) -> None:
        self.declared = declared
        self.all_labels = frozenset(label.text for labels in declared.values() for label in labels)
        # Bounded, because a model can make up tool names.
        self.labels = lru_cache(maxsize=1024)(self._labels)

    def selects(self, patterns: Iterable[ToolPattern], tool: str) -> bool:
        labels = self.labels(tool)
        return any(pattern.text in labels or pattern.matches(tool) for pattern in patterns)

    def _labels(self, tool: str) -> frozenset[str]:
        return frozenset(label.text for key, labels in self.declared.items() if key.matches(tool) for label in labels)


def read_tools(node: Node | None) -> Tools:
    declared = {}
    for name, (place, entry) in node.entries('"tools"').items() if node else ():
        what = f"tool {quote(name)}"
        fields = {} if entry.value is None else entry.fields(what, TOOL_KEYS)
        given = "labels" in fields and fields["labels"].value != []
        labels = read_patterns(fields["labels"], f'"labels" of {what}') if given else ()
        for label in labels:
            if label.is_glob:
                raise label.place.error(f"the label {quote(label.text)} cannot be a glob. Use a plain word.")
        declared[read_patterns(Node(place, name), 'a key of "tools"')[0]] = labels
    return Tools(declared)


def read_patterns(node: Node, what: str) -> tuple[ToolPattern, ...]:
    patterns = tuple(ToolPattern(item.text(what), item.place) for item in node.one_or_more(what))
    for pattern in patterns:
        # Read as one name, "a, b" would match nothing and so forbid nothing.
        if "," in pattern.text:
            raise pattern.place.error(f"{what} holds a comma. Write several names as a list: [a, b].")
    return patterns
