"""Keeps long conditions out of the store's transactions, where everyone else would wait for them.

A condition that turns out to be long is postponed, and the transaction is undone. The condition is worked out with no
lock held, and the transaction is tried again with its outcome at hand. A short condition never comes here.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Transaction = TypeVar("Transaction")

# One outcome can bring other long conditions into play. After so many tries, those are evaluated where they are.
_TRIES = 4


class Undecidable(Exception):
    """A condition has no answer for these values. The message gives their types, never their content."""


class _Unfinished(Exception):
    """Undoes a transaction in which a condition was postponed."""


class Postponed:
    """The long conditions of one transaction. A key stands for a condition with all the values that it reads."""

    __slots__ = ("_outcomes", "takes_more", "waiting")

    def __init__(self) -> None:
        self.takes_more = True
        self.waiting: dict[Hashable, tuple[object, Callable[[], object]]] = {}
        # A value, and why there is none.
        self._outcomes: dict[Hashable, tuple[object, str | None]] = {}

    def can_give(self, key: Hashable) -> bool:
        return self.takes_more or key in self._outcomes

    def value(self, key: Hashable, decision: object, evaluate: Callable[[], object]) -> object:
        """The outcome if it is known. Otherwise false stands in for it, so that the other long ones are found too."""
        if key not in self._outcomes:
            self.waiting.setdefault(key, (decision, evaluate))
            return False
        value, cause = self._outcomes[key]
        if cause is not None:
            raise Undecidable(cause)
        return value

    def work_out(self) -> None:
        """A condition with no answer blocks, so the later ones of its decision are probably not needed."""
        waiting, self.waiting, blocked = self.waiting, {}, None
        for key, (decision, evaluate) in waiting.items():
            if decision is not blocked:
                try:
                    self._outcomes[key] = (evaluate(), None)
                except Undecidable as cause:
                    self._outcomes[key], blocked = (None, str(cause)), decision


current: ContextVar[Postponed | None] = ContextVar("openbox_postponed", default=None)


def with_long_conditions_outside(
    begin: Callable[[], AbstractContextManager[Transaction]], work: Callable[[Transaction], T]
) -> T:
    """Do the work in a transaction, which is kept only if no answer in it was a stand-in."""
    postponed, tries = Postponed(), 1
    token = current.set(postponed)
    try:
        while True:
            try:
                with begin() as tx:
                    result = work(tx)
                    stop_if_postponed()
                return result
            except _Unfinished:
                tries += 1
            postponed.work_out()
            postponed.takes_more = tries < _TRIES
    finally:
        current.reset(token)


def stop_if_postponed() -> None:
    """Undo the transaction now if it will have to be undone, which spares the rest of its work."""
    if (postponed := current.get()) is not None and postponed.waiting:
        raise _Unfinished
