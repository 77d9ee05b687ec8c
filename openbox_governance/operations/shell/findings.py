"""The commands and files found while a script is traced, and what can only be worked out once all of it is read."""

from dataclasses import dataclass

from .files import ANYWHERE, Directories, Files, Opening, any_files
from .reasons import AFTER_A_LINK, IN_A_VARIABLE
from .variables import Variables

Exits = tuple[Directories, Directories]
"""Where the shell may be after a command succeeds, and after it fails."""

_READ_BY_CD = frozenset({"CDPATH", "PWD"})


@dataclass(frozen=True, slots=True)
class Effects:
    """The commands that a process runs and the files that it opens. None stands for what cannot be known."""

    commands: list[tuple[str | None, list[str] | None]]
    """Each program's name, and its arguments."""
    openings: list[Opening]
    why_unknown: str = ""
    """Why a command is unknown, if one is."""

    @property
    def files(self) -> list[tuple[str, str | None]]:
        """Each "read" or "write", and each path that it may have."""
        return [(each.operation, path) for each in self.openings for path in sorted(each.paths, key=str)]

    def and_anything(self, why: str) -> "Effects":
        return Effects([*self.commands, (None, None)], self.openings + any_files(why), why)


class Findings:
    """The `Effects` so far, with the state that is needed to finish them."""

    def __init__(self, has_cdpath: bool) -> None:
        self.commands: list[tuple[str | None, list[str] | None]] = []
        self.files, self.variables, self.has_cdpath = Files(), Variables(), has_cdpath
        self.moves = 0
        """How often the shell that is being followed has changed its directory."""
        self.has_moved = False
        """Whether any shell has changed its directory."""
        self.may_move_later = False
        """Whether a shell may change its directory at any moment, as in a function or a trap."""
        self.makes_links = False
        self.deferred: list[Opening] = []
        """The openings of functions and traps, which run in whatever directory is then current."""
        self._why_unknown = ""

    def moved(self, there: Directories) -> Directories:
        self.moves += 1
        self.has_moved = True
        return there

    def unknown_command(self, why: str) -> None:
        self.commands.append((None, None))
        self._why_unknown = self._why_unknown or why

    def unknown(self, why: str) -> Exits:
        """Shell text that we cannot see may run any command, open any file and go anywhere."""
        self.unknown_command(why)
        self.files.openings += any_files(why)
        return self.moved(ANYWHERE), ANYWHERE

    def effects(self) -> Effects:
        if self.variables.may_run_text():
            self.unknown(IN_A_VARIABLE)
        if self.may_move_later or self.makes_links or (self.has_moved and self.variables.holding_text & _READ_BY_CD):
            self.files.mark_uncertain(self.files.openings, absolute_too=AFTER_A_LINK if self.makes_links else "")
        elif self.has_moved:
            self.files.mark_uncertain(self.deferred)
        return Effects(self.commands, self.files.all(), self._why_unknown)
