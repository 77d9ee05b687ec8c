"""A seal keeps a store from being used, so that only one of a store and its copy is ever live.

It is a last line in the store's list of migration steps. Every process compares that list with its own before it works,
and an earlier version refuses a list that it does not know.
"""

from dataclasses import dataclass
from typing import Literal

_OPENING = "\nsealed "
# The line before any seal, in a store that was made by a copy.
COPY_MARK = "\nfilled by store copy"


@dataclass(frozen=True, slots=True)
class Seal:
    """`token` is the same on the two sides of one copy, and `other` is where the other side is."""

    side: Literal["source", "target"]
    token: str
    other: str

    def explain(self, where: str) -> str:
        if self.side == "source":
            return (
                f"The store at {where} was moved to {self.other}, and is sealed: it can only be read. Use that store."
            )
        return f"The store at {where} is an unfinished copy of {self.other}. Run `openbox-governance store copy` again."

    def __str__(self) -> str:
        return f"{_OPENING}{self.side} {self.token} {self.other}"


def split(steps: str) -> tuple[str, Seal | None]:
    """The list of steps as the store keeps it, without its seal, and the seal."""
    steps, _, rest = steps.partition(_OPENING)
    if not rest:
        return steps, None
    side, _, rest = rest.partition(" ")
    token, _, other = rest.partition(" ")
    return steps, Seal("source" if side == "source" else "target", token, other)
