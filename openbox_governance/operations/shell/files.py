"""The files that redirections open and arguments name, and the directories that a script may be in when they do."""

import posixpath
import re
from dataclasses import dataclass, replace

from .commands import Redirect, Word
from .patterns import HOME, at_home
from .reasons import COMPUTED_PATH, OWN_PATH, RELATIVE_PATH

Directories = frozenset[str | None]
"""Every directory that the shell may be in. None is one that cannot be known."""
ANYWHERE: Directories = frozenset({None})

_MOST_DIRECTORIES = 16
_LONGEST_PATH = 4096
_OUTPUTS = ("/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2")
# What these name depends on the process, so we cannot resolve them on the shell's behalf.
_OWN_TO_A_PROCESS = re.compile(r"/(?:proc/(?:self|thread-self)|dev/(?:fd|stdin|stdout|stderr))(?:/|$)")


@dataclass(slots=True)
class Opening:
    """One redirection. Each time that it runs, it opens one of `paths`."""

    operation: str
    paths: Directories
    """Absolute. `..` and links are resolved later, by the process that can see the disk."""
    is_relative: bool = False
    why_unknown: str = RELATIVE_PATH
    repeats: bool = False
    """Whether it may run more than once, as in a loop or a function."""
    command: int | None = None
    """For a path that an argument names, the index of its command. Such a path may be a glob."""


class Files:
    """Collects the openings of a script's redirections, and the paths that its arguments name."""

    def __init__(self, home: str | None) -> None:
        self._home, self.uses_home = home, False
        self.openings: list[Opening] = []
        self._reopens_output = self._output_is_input = False

    def redirect(self, redirect: Redirect, directories: Directories) -> None:
        operator, target = redirect.operator, redirect.target
        is_copy = operator in ("<&", ">&") and bool(re.fullmatch(r"\d+-?|-", target.text or ""))
        if redirect.descriptor in (1, 2):
            self._output_is_input |= operator == "<" or (is_copy and target.text not in ("1", "2", "-"))
        if operator.startswith("<<") or is_copy or (target.source.startswith(("<(", ">(")) and target.tail == ""):
            return
        if target.text in _OUTPUTS and operator != "<":
            self._reopens_output = True
        elif (operator, target.text) != ("<", "/dev/stdin"):
            self.open("read" if operator in ("<", "<&") else "write", target, directories)

    def name(self, command: int, word: Word, directories: Directories) -> None:
        """Note that an argument of this command may be a path."""
        if word.forms and (text := at_home(word.forms[0], self._home)):
            self.uses_home |= word.forms[0].startswith(HOME)
            word = Word.of(text)
        paths = frozenset(None if path is None or _is_own(path) else path for path in joined(directories, word))
        self.openings.append(Opening("name", paths, not word.lead.startswith("/"), command=command))

    def from_home(self, word: Word) -> Word:
        """The word as a constant, if only a leading `~` kept it from being one."""
        text = at_home(word.forms[0], self._home) if word.single and word.source[:1] == "~" and word.forms else None
        self.uses_home |= text is not None
        return word if text is None else Word.of(text)

    def open(self, operation: str, name: Word, directories: Directories) -> None:
        name = self.from_home(name)
        named = joined(directories, name)
        paths = frozenset(None if path is None or _is_own(path) else path for path in named)
        why = COMPUTED_PATH if name.text is None else OWN_PATH if paths != named else RELATIVE_PATH
        self.openings.append(Opening(operation, paths, not name.lead.startswith("/"), why))

    def mark_uncertain(self, openings: list[Opening], absolute_too: str = "") -> None:
        """Add an unknown path to each relative opening, and to the absolute ones if `absolute_too` gives a reason."""
        for opening in openings:
            if absolute_too and opening.paths not in ({"/dev/null"}, ANYWHERE):
                opening.paths, opening.why_unknown = opening.paths | ANYWHERE, absolute_too
            elif opening.is_relative:
                opening.paths |= ANYWHERE

    def repeat(self, first: int) -> list[Opening]:
        """Mark the openings from index `first` on as ones that may run again, and return them."""
        for opening in self.openings[first:]:
            opening.repeats = True
        return self.openings[first:]

    def all(self) -> list[Opening]:
        # `1<file >/dev/stdout` opens the file again, now for writing.
        again = self.openings if self._reopens_output and self._output_is_input else []
        opened = [each for each in self.openings if each.command is None]
        return opened + [replace(each, operation="write") for each in again if each.operation == "read"]

    def named(self, commands: int) -> list[list[str] | None]:
        """For each command, the paths that its arguments name, or None if one of them is unknown."""
        found: list[list[str | None]] = [[] for _ in range(commands)]
        for each in self.openings:
            if each.command is not None:
                found[each.command] += sorted(each.paths, key=str)
        return [None if None in paths else list(filter(None, paths)) for paths in found]


def any_files(why: str) -> list[Opening]:
    """What shell text that we cannot see may open."""
    return [Opening(operation, ANYWHERE, why_unknown=why, repeats=True) for operation in ("read", "write")]


def joined(directories: Directories, name: Word) -> Directories:
    if name.text is None or len(name.text) > _LONGEST_PATH:
        return ANYWHERE
    if name.text.startswith("/"):
        return frozenset({name.text})
    found = frozenset(each and posixpath.join(each, name.text) for each in directories or ANYWHERE)
    return found if all(len(path or "") <= _LONGEST_PATH for path in found) else ANYWHERE


def after_cd(directories: Directories, args: list[Word], *, searches: bool) -> Directories:
    """Where a `cd` that succeeds leads. `searches`: whether CDPATH may send it elsewhere."""
    while args and args[0].text in ("-L", "-P", "--"):
        args = args[1:]
    if len(args) != 1 or args[0].lead.startswith(("-", "+")):
        return ANYWHERE
    found = joined(directories, args[0])
    # A shell may resolve `..` in the path's text or on the disk, and through a link the two differ.
    found |= {path and posixpath.normpath(path) for path in found if ".." in (path or "")}
    if searches and not re.match(r"/|\.\.?(/|$)", args[0].lead):
        found |= ANYWHERE
    return found if len(found) <= _MOST_DIRECTORIES else ANYWHERE


def _is_own(path: str) -> bool:
    return any(_OWN_TO_A_PROCESS.search(each) for each in (re.sub(r"/(\.?/)+", "/", path), posixpath.normpath(path)))
