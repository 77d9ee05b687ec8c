"""Errors in a policy file, and the helpers that word their messages."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import ParamSpec, TypeVar

from openbox_core.errors import OpenBoxConfigError

P = ParamSpec("P")
T = TypeVar("T")


class PolicyError(OpenBoxConfigError):
    """A policy cannot be loaded. The message names the place, the cause and the way out."""

    line: int | None = None
    # The mistakes in other rules and sections, which `policy lint` lists too.
    others: Sequence["PolicyError"] = ()


class Mistakes:
    """Collects errors, so that loading can go on after the first and report them all."""

    def __init__(self) -> None:
        self.found: list[PolicyError] = []

    def noting(self, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return read(*args, **kwargs)
        except PolicyError as mistake:
            self.found.append(mistake)
            return None

    def first(self) -> PolicyError:
        first, *others = sorted(self.found, key=lambda mistake: mistake.line or 0)
        first.others = others
        return first


@dataclass(frozen=True, slots=True)
class Location:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, message: str) -> PolicyError:
        error = PolicyError(f"{self}: {message}")
        error.line = self.line
        return error


def quote(text: str) -> str:
    """Quote briefly, and show the characters that a terminal would hide or obey."""
    short = text if len(text) <= 80 else text[:77] + "..."
    return json.dumps(short, ensure_ascii=not short.isprintable())


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.65) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_folded = {choice.lower(): choice for choice in sorted(known)}
    nearest = get_close_matches(name[:200].lower(), by_folded, n=1, cutoff=likeness)
    return f"Did you mean {quote(by_folded[nearest[0]])}?" if nearest else ""


def way_out(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    choices = sorted(known)
    return did_you_mean(name, choices) or f"Use one of: {', '.join(choices)}."
