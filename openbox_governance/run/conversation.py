"""What a run has screened, so that a masked value stays masked on every later turn."""

import copy
import json
import operator
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..protocol.values import to_json

# What the model gets in the place of an earlier prompt that the policy refuses.
WITHHELD = "[This message was withheld by policy.]"


@dataclass(frozen=True, slots=True)
class EarlierTurns:
    """A chat's prompts, by whether a reply of the model follows, and its tool results."""

    answered: list[str] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    # How many of the results come before the latest prompt.
    results_before_prompt: int = 0
    # How many of the results, from the last, are the run's own. The masks of prompts are not for those.
    own_results: int = 0

    def __bool__(self) -> bool:
        return bool(self.answered or self.unanswered or self.results)


@dataclass(frozen=True, slots=True)
class History:
    """A runtime's turns. Iterating it gives the text and data of them all."""

    turns: Sequence[Any]
    values_of: Callable[[Any], list[Any]]
    # The objects of a turn that `values_of` reads and that their owner could change in place.
    # Without it, every turn is read on every model call.
    mutable_in: Callable[[Any], list[Any]] | None
    earlier_turns: Callable[[], EarlierTurns] = EarlierTurns
    # Whether the application can put a result in the chat that no tool's gate has seen.
    has_ungated_results: bool = False

    def __iter__(self) -> Iterator[Any]:
        return (value for turn in self.turns for value in self.values_of(turn))


class Bookmark:
    """How far a conversation has been read."""

    def __init__(self) -> None:
        self._read: list[Any] = []
        self._mutable: list[Any] = []
        self._copies: list[Any] = []

    def place_in(self, history: History) -> int:
        """The first turn to read, which is 0 if an earlier turn has changed."""
        try:
            # Lists compare identical items without looking inside them.
            same = list(history.turns[: len(self._read)]) == self._read and self._mutable == self._copies
        except Exception:  # the caller's data ran its own __eq__
            same = False
        if not same:
            self._read, self._mutable, self._copies = [], [], []
        return len(self._read)

    def advance(self, history: History) -> None:
        turn = history.turns[len(self._read)]
        self._read.append(turn)
        mutable = history.mutable_in(turn) if history.mutable_in else []
        self._mutable += mutable
        try:
            self._copies += copy.deepcopy(mutable)
        except Exception:  # what cannot be copied equals nothing, and is read again
            self._copies.append(object())


class Masks:
    """The masked form of each value that a verdict of this run has masked."""

    def __init__(self) -> None:
        self._screened: set[object] = set()
        self._masked: dict[str | tuple[str, ...], Any] = {}
        # The withheld prompts that no mask changes.
        self._only_withheld: set[object] = set()
        # A run's model calls may come from several threads.
        self._lock = threading.Lock()
        self._screened_to, self._rewritten_to = Bookmark(), Bookmark()
        self._rewritten: dict[int, Any] = {}
        self._applied: set[object] = set()
        # Whether a tool result in the chat may have a masked form.
        self.covers_results = False

    def __bool__(self) -> bool:
        return bool(self._masked)

    def unscreened(self, values: Iterable[Any]) -> list[Any]:
        if isinstance(values, History) and values.mutable_in:
            values = self._unread(values)
        found = {key_of(value): value for value in values}
        return [value for key, value in found.items() if key not in self._screened]

    def remember(self, value: Any, masked: Any) -> None:
        key = key_of(value)
        with self._lock:
            self._screened.update((key, key_of(masked)))
            if isinstance(masked, str) and masked != value:
                if masked != WITHHELD:
                    self._only_withheld.discard(key)
                elif self._masked.get(key, value) == value:
                    self._only_withheld.add(key)
            if masked is not value and self._masked.get(key) != WITHHELD:
                if key in self._applied and (key not in self._masked or self._masked[key] != masked):
                    self._rewritten_to = Bookmark()
                self._masked[key] = masked

    def would_reveal(self, value: str, masked: str) -> bool:
        """Each verdict masks the real prompt, so a later one could bring back words that an earlier one hid."""
        return masked is not value and bool((_words(value) - _words(self.apply(value))) & _words(masked))

    def saved(self) -> list[object]:
        return [
            [key if isinstance(key, str) else list(key), to_json(masked), key in self._only_withheld]
            for key, masked in self._masked.items()
        ]

    def restore(self, saved: list[Any]) -> None:
        self._masked = {key if isinstance(key, str) else tuple(key): masked for key, masked, *_ in saved}
        self._only_withheld = {key for key, _, *is_only_withheld in saved if any(is_only_withheld)}
        self.covers_results = True

    def apply(self, value: Any) -> Any:
        """The masked form, or the same object when there is none."""
        return self._masked.get(key_of(value), value) if self._masked else value

    def apply_for_saving(self, value: Any) -> Any:
        """As `apply`, but a withheld prompt keeps its text, so that a later turn can judge it again.

        One that a mask changes stays withheld. Its real text may not be saved, and its rule could miss the masked one.
        """
        return value if isinstance(value, str) and value in self._only_withheld else self.apply(value)

    def turn(
        self, turn: Any, values: list[Any], rebuild: Callable[[Any, list[Any]], Any], *, withholding: bool = True
    ) -> Any:
        """The turn with the masked form of its `values`, or the same object when they have none."""
        masked = list(map(self.apply if withholding else self.apply_for_saving, values))
        return turn if all(map(operator.is_, masked, values)) else rebuild(turn, masked)

    def turns(self, history: History, rebuild: Callable[[Any, list[Any]], Any]) -> tuple[Any, ...]:
        """The turns, masked. `rebuild` makes a turn with other values, and is called once for each that needs it."""
        if history.mutable_in is None:
            return tuple(self.turn(turn, history.values_of(turn), rebuild) for turn in history.turns)
        with self._lock:
            start = self._rewritten_to.place_in(history)
            if start == 0:
                self._rewritten = {}
            for index, turn in enumerate(history.turns[start:], start):
                values = history.values_of(turn)
                keys = [key_of(value) for value in values]
                self._applied.update(keys)
                if any(key in self._masked for key in keys):
                    self._rewritten[index] = rebuild(turn, list(map(self._masked.get, keys, values)))
                self._rewritten_to.advance(history)
            turns = list(history.turns)
            for index, turn in self._rewritten.items():
                turns[index] = turn
        return tuple(turns)

    def _unread(self, history: History) -> list[Any]:
        """The bookmark stops at the first turn with a value that has not passed, so a refused turn is sent again."""
        unread: list[Any] = []
        with self._lock:
            for turn in history.turns[self._screened_to.place_in(history) :]:
                unread += (value for value in history.values_of(turn) if key_of(value) not in self._screened)
                if not unread:
                    self._screened_to.advance(history)
        return unread


def key_of(value: Any) -> str | tuple[str, ...]:
    return value if isinstance(value, str) else (json.dumps(to_json(value)),)


def _words(text: object) -> set[str]:
    return set(re.findall(r"\w+", str(text)))
