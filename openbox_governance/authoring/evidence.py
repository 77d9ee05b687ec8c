"""What one tool was seen to do, and the tightest conditions that all of it meets."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .hidden import first_mask
from .quoting import argument, lacks_argument, literal, one_of

_MAX_CHOICES = 5
_MAX_CHOICE_LENGTH = 80
_MAX_ARGUMENTS = 12
_MAX_PLACES = 50
_MAX_CONDITION_LENGTH = 20_000
# Past this a float does not hold every whole number.
_EXACT = 2**53
# An id is never pinned, since the next call will have another.
_IDENTIFIER = re.compile(r"(^|[_-])(id|ID)$|[a-z]Id$")
OPERATIONS = {"http": "host", "db": "operation", "file": "path", "process": "program"}
"""The field that a draft pins for each kind of work inside a tool."""


@dataclass(slots=True)
class _Argument:
    given: int = 0
    nulls: int = 0
    kinds: set[str] = field(default_factory=set)
    low: float = 0
    high: float = 0
    choices: set[str | bool] = field(default_factory=set)

    def see(self, value: Any) -> None:
        self.given += 1
        if value is None:
            self.nulls += 1
        elif type(value) in (int, float) and abs(value) < _EXACT:
            self.kinds.add("number")
            self.low, self.high = min(self.low, value), max(self.high, value)
        elif isinstance(value, bool) or (_is_plain(value) and len(value) <= _MAX_CHOICE_LENGTH):
            self.kinds.add(type(value).__name__)
            if len(self.choices) <= _MAX_CHOICES:
                self.choices.add(value)
        else:
            self.kinds.add("other")

    def condition(self, key: str, calls: int) -> str | None:
        name, choices = argument(key), len(self.choices)
        repeated = choices <= _MAX_CHOICES and self.given - self.nulls > 2 * choices
        if self.kinds == {"number"}:
            bound = f"{name} >= {literal(self.low)} && {name} <= {literal(self.high)}"
        elif repeated and (self.kinds == {"str"} or (self.kinds == {"bool"} and choices == 1)):
            bound = one_of(name, self.choices)
        else:
            return None
        excuses = [lacks_argument(key)] * (self.given < calls) + [f"{name} == null"] * (self.nulls > 0)
        return f"({' || '.join([*excuses, bound])})" if excuses else bound


class Evidence:
    def __init__(self) -> None:
        self.calls = 0
        self.always_asks = False
        self.identities: set[str] = set()
        self._named = True
        self._arguments: dict[str, _Argument] = defaultdict(_Argument)
        # None once something was seen that cannot be pinned.
        self.places: dict[str, set[Any] | None] = {}

    def see_call(self, args: Any) -> None:
        self.calls += 1
        if not isinstance(args, dict):
            self._named = False
            return
        for key, value in args.items():
            if _is_plain(key) and len(key) <= _MAX_CHOICE_LENGTH and not _IDENTIFIER.search(key):
                self._arguments[key].see(value)

    def see_operation(self, event: str, view: dict[str, Any]) -> None:
        value = view.get(OPERATIONS[event])
        if event == "file":
            folder = _folder(value)
            place = (view["operation"] == "read", folder) if folder and "operation" in view else None
        else:
            place = value if _is_plain(value) else None
        known = self.places.setdefault(event, set())
        if known is not None:
            known.add(place)
            if place is None or len(known) > _MAX_PLACES:
                self.places[event] = None

    def bounds(self) -> list[str]:
        found = (seen.condition(key, self.calls) for key, seen in sorted(self._arguments.items()))
        return list(filter(None, found))[:_MAX_ARGUMENTS] if self._named else []

    def within(self, event: str) -> str | None:
        """True of all the work of this kind that was seen. None when there is no saying."""
        if not (places := self.places[event]):
            return None
        condition = _in_folders(places) if event == "file" else one_of(f"{event}.{OPERATIONS[event]}", places)
        return condition if len(condition) <= _MAX_CONDITION_LENGTH else None


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) and first_mask(value) is None and not re.search("[\ud800-\udfff]", value)


def _folder(path: Any) -> str | None:
    """What the paths near this one start with. Never the root, which would be everything."""
    if not isinstance(path, str):
        return None
    clear = path[: first_mask(path)]
    folder = clear[: clear.rfind("/" if path.startswith("/") else "\\") + 1]
    if folder in ("", "/") or folder[1:] == ":\\":
        folder = path
    return folder if _is_plain(folder) else None


def _in_folders(places: set[tuple[bool, str]]) -> str:
    def covered(reads: bool, folder: str) -> bool:
        others = (other for only_reads, other in places - {(reads, folder)} if reads or not only_reads)
        return any(other == folder or (_is_folder(other) and folder.startswith(other)) for other in others)

    tests = []
    for reads, folder in sorted(places):
        if not covered(reads, folder):
            test = f"file.path.startsWith({literal(folder)})" if _is_folder(folder) else one_of("file.path", [folder])
            tests.append(f'file.operation == "read" && {test}' if reads else test)
    return " || ".join(tests)


def _is_folder(place: str) -> bool:
    return len(place) > 1 and place.endswith("/" if place.startswith("/") else "\\")
