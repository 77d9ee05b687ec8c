"""A conversation that grows by a few turns at a time, read so that old turns cost next to nothing."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class History:
    """A runtime's turns. Iterating it gives the text and data of them all."""

    turns: Sequence[Any]
    values_of: Callable[[Any], list[Any]]
    # The objects of a turn that `values_of` reads and that their owner could change in place.
    mutable_in: Callable[[Any], list[Any]]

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
        mutable = history.mutable_in(turn)
        self._mutable += mutable
        try:
            self._copies += copy.deepcopy(mutable)
        except Exception:  # what cannot be copied equals nothing, and is read again
            self._copies.append(object())
