"""What conditions see during one decision."""

import marshal
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..redaction.placeholders import BUILT_IN_LABELS, has_placeholder
from .costs import QUICK_STEPS, STEPS_A_TURN, Meter, counting_look_ups, stop_long_work
from .values import INT_LIMIT, EvaluationError, UnreadableVariable, as_key

_MAX_DEPTH = 64
_HAS_BUILT_IN = partial(has_placeholder, BUILT_IN_LABELS)


class Bindings:
    """The variables of one decision. Each is checked and converted once, when a condition first reads it."""

    __slots__ = (
        "_items_left",
        "_names",
        "_unreadable",
        "has_placeholder",
        "known",
        "meter",
        "on_long_work",
        "stands",
        "values",
    )

    meter: Meter
    """Set anew for each condition whose work needs counting."""

    def __init__(
        self,
        values: Mapping[str, Any],
        names: frozenset[str],
        stands: Callable[[str], bool] | None = None,
        has_placeholder: Callable[[object], bool] = _HAS_BUILT_IN,
    ) -> None:
        self.values, self.has_placeholder = values, has_placeholder
        self.stands = stands and counting_look_ups(stands)
        self.known: dict[str | int, Any] = {}
        """The variables that were read, by name, and the current item of each loop, by how deep the loop is."""
        self.on_long_work: Callable[[], None] = stop_long_work
        self._names = names
        self._unreadable: dict[str, str] = {}

    def read(self, name: str) -> Any:
        """Convert a variable that is not `known` yet. If that fails, only the conditions that read it fail."""
        if name not in self._names or name not in self.values:
            raise UnreadableVariable(f"{name} is missing")
        if name not in self._unreadable:
            self._items_left = QUICK_STEPS
            try:
                self.known[name] = self._converted(self.values[name], 0)
                if name == "process":
                    _add_line(self.known[name])
                return self.known[name]
            except RecursionError:
                self._unreadable[name] = f"is nested more than {_MAX_DEPTH} levels deep"
            except (ValueError, EvaluationError):
                self._unreadable[name] = "holds something that is not JSON data or valid Unicode"
        raise UnreadableVariable(f"{name} {self._unreadable[name]}")

    def exactly(self, names: frozenset[str]) -> bytes | None:
        """These variables in a form that tells 1 from 1.0 and true. None if they are not plain data."""
        try:
            return marshal.dumps({name: self.values[name] for name in sorted(names) if name in self.values}, 2)
        except ValueError:
            return None

    def _converted(self, value: object, depth: int) -> object:
        """JSON data in the exact types that the operators expect, so without subclasses such as enums."""
        if isinstance(value, str):
            if not value.isascii():
                value.encode()  # It refuses half of a surrogate pair.
            return value if type(value) is str else str.__str__(value)
        if value is None or value is True or value is False:
            return value
        if isinstance(value, int):
            if -INT_LIMIT <= value < INT_LIMIT:
                return int(value)
            return float(value) if value.bit_length() < 1024 else math.inf * (1 if value > 0 else -1)
        if isinstance(value, float):
            return float(value)
        if depth >= _MAX_DEPTH:
            raise RecursionError
        if isinstance(value, list | tuple):
            self._count(len(value))
            return [self._converted(item, depth + 1) for item in value]
        if isinstance(value, dict | Mapping):
            self._count(len(value))
            return {
                key if type(key) is str and key.isascii() else as_key(self._converted(key, depth)): self._converted(
                    item, depth + 1
                )
                for key, item in value.items()
            }
        raise ValueError

    def _count(self, items: int) -> None:
        """Converting a large value is long work too, though it takes none of a condition's steps."""
        self._items_left -= items
        if self._items_left < 0:
            self.on_long_work()
            self._items_left = STEPS_A_TURN


def _add_line(process: object) -> None:
    """`process.line` is worked out here, so that a test, a replay and a live event all have it."""
    match process:
        case {"program": str(program), "args": list(args)} if all(type(word) is str for word in args):
            process["line"] = " ".join([program, *args])  # type: ignore[index]
