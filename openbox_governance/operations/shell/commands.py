"""A script once it is parsed: words, commands and pipelines."""

import re
from dataclasses import dataclass, field
from typing import Literal

from .reasons import UNCERTAIN

WILD = "\0"
"""Stands before a character that the shell expands, such as an unquoted `*`. No script or path holds it."""


class Unreadable(Exception):
    """We cannot be sure how a shell would read this text."""

    def __init__(self, why: str = UNCERTAIN) -> None:
        super().__init__(why)
        self.why = why


@dataclass(frozen=True, slots=True)
class Word:
    """A word of a command, with as much as is known of its value."""

    text: str | None
    """The word without its quotes, or None if the shell works it out."""
    lead: str = ""
    """What it is known to start with."""
    tail: str = ""
    """What it is known to end with."""
    single: bool = True
    """False if it may become several arguments, or none."""
    source: str = ""
    pieces: tuple[str, ...] = ()
    """The known texts in each argument that it becomes, with any text between them. Empty if the shell splits it."""
    forms: tuple[str, ...] = ()
    """What it becomes, if only braces, globs and `~` keep its text from being known. See `patterns`."""

    @classmethod
    def of(cls, text: str) -> "Word":
        return cls(text, text, text)

    @property
    def is_assignment(self) -> bool:
        return self.single and "=" in self.lead

    def may_be(self, *texts: str) -> bool:
        """Whether an argument that it becomes can be one of these short texts."""
        if self.text is not None:
            return self.text in texts
        if not self.pieces:
            return True
        first, *middle, last = (piece.lower() for piece in self.pieces)  # a pattern may be set to ignore case
        return any(
            text.startswith(first) and text.endswith(last) and all(piece in text for piece in middle) for text in texts
        )


ANY_WORD = Word(None)
ANY_WORDS = Word(None, single=False)


@dataclass(frozen=True, slots=True)
class Redirect:
    descriptor: int
    operator: str
    target: Word
    """For a here-document or a here-string, its text."""


@dataclass(slots=True)
class Command:
    """`bodies` are the parts of a compound command. Those of a "branch" may each run or not."""

    kind: Literal["simple", "group", "subshell", "branch", "loop", "function", "unreadable"] = "simple"
    words: list[Word] = field(default_factory=list)
    assignments: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    substitutions: list["Script"] = field(default_factory=list)
    bodies: list["Script"] = field(default_factory=list)
    arithmetic: list[str] = field(default_factory=list)
    why_unreadable: str = ""
    counts_over: tuple[str, list[Word]] | None = None
    """The variable of a `for` loop, and its values."""

    def input(self, inherited: str | None) -> str | None:
        """The text on its standard input, if that is a constant."""
        for redirect in self.redirects:
            if redirect.descriptor == 0:
                inherited = redirect.target.text if redirect.operator.startswith("<<") else None
            elif redirect.operator in ("<&", ">&") and redirect.target.text not in ("1", "2", "-"):
                return None
        return inherited

    def output(self, inherited: str | None) -> str | None:
        """What a plain `cat`, `echo` or `printf` prints, if that is a constant in every shell."""
        words = [word.text for word in self.words if word.text is not None]
        if self.kind != "simple" or len(words) < len(self.words) or any(each.descriptor for each in self.redirects):
            return None
        match words:
            case ["cat"]:
                return self.input(inherited)
            case ["echo", *rest] if not re.search(r"^-|\\", text := " ".join(rest)):
                return text + "\n"
            case ["printf", "%s" | "%s\\n" as form, first, *rest]:
                return "".join(word + "\n" * (form != "%s") for word in (first, *rest))
            case ["printf", form] if not re.search(r"^-|%|\\(?!n)", form):
                return form.replace("\\n", "\n")
        return None


@dataclass(slots=True)
class Pipeline:
    commands: list[Command]
    after: str = ";"
    """The operator before it: `;`, `&`, `&&` or `||`."""
    negated: bool = False


Script = list[Pipeline]
