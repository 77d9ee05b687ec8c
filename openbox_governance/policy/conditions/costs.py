"""A bound on the work of one condition, since a model chooses how long the lists and texts are.

Work is counted in steps, not in seconds, so that the same call always gets the same verdict. A step is about what
reading one variable takes.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

from ...deadlines import before_waiting

MAX_STEPS = 5_000_000
# A few milliseconds. Longer work counts as a wait, so it is done neither on an event loop nor in a transaction.
QUICK_STEPS = 10_000
# Long work offers other threads a turn after this many.
STEPS_A_TURN = 1_000
_QUICK_LOOK_UPS = 32
_CHARACTERS_A_STEP = 32
_STEPS_A_CALL = 4
# What these cost does not grow with their operands.
_FLAT = frozenset({"size", "type", "dyn"})


class TooCostly(Exception):
    """A condition ran out of steps. Unlike other errors, this one cannot be absorbed by `||` or `exists`."""


class NotQuick(Exception):
    """A condition needs more than `QUICK_STEPS`, and was stopped so that it can be begun again in the right place."""


def stop_long_work() -> None:
    raise NotQuick


def let_others_run() -> None:
    """Python would make another thread wait 5 ms for its turn after each of its statements to the store."""
    time.sleep(0)


def counting_look_ups(look_up: Callable[[str], bool]) -> Callable[[str], bool]:
    """For `vouched`, whose look-ups in the store cost far more than a step each."""
    made = itertools.count()

    def counted(text: str) -> bool:
        if next(made) >= _QUICK_LOOK_UPS:
            before_waiting(0)
        return look_up(text)

    return counted


class Meter:
    """The steps that one evaluation has left. Once the quick ones are spent, it calls `on_long_work` now and then."""

    __slots__ = ("_held_back", "_left", "_on_long_work", "patterns")

    def __init__(self, on_long_work: Callable[[], None]) -> None:
        self._on_long_work = on_long_work
        self._left = min(QUICK_STEPS, MAX_STEPS)
        self._held_back = MAX_STEPS - self._left
        self.patterns: set[str] = set()
        """The patterns whose compiling has been paid for."""

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            self._go_on()

    def _go_on(self) -> None:
        self._on_long_work()
        more = min(self._held_back, STEPS_A_TURN - self._left)
        self._left, self._held_back = self._left + more, self._held_back - more
        if self._left < 0:
            raise TooCostly(f"it needs over {MAX_STEPS:,} steps for values of this size")

    def spend_on_call(self, name: str, operands: Sequence[Any]) -> None:
        """Pay for a function or an operator, by how much of its operands it may have to read."""
        self.spend(_STEPS_A_CALL)
        if name in _FLAT:
            return
        if name in ("startsWith", "endsWith"):
            operands = operands[1:]
        elif name == "in" and type(operands[0]) is str and type(operands[1]) in (list, dict):
            self.spend(len(operands[1]) // 8)  # Native code does this search.
            operands = operands[:1]
        for operand in operands:
            self._spend_on_reading(operand)

    def spend_on_result(self, value: object) -> None:
        """Pay for the memory of a new value."""
        if type(value) is list:
            self.spend(len(value))
        elif type(value) is str or type(value) is bytes:
            self.spend(len(value) // _CHARACTERS_A_STEP)

    def _spend_on_reading(self, value: Any) -> None:
        kind = type(value)
        if kind is str or kind is bytes:
            self.spend(len(value) // _CHARACTERS_A_STEP)
        elif kind is list or kind is dict:
            self.spend(2 * len(value))
            for item in value.values() if kind is dict else value:
                self._spend_on_reading(item)
