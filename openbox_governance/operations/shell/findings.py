"""The commands and files found while a script is traced, and what can only be worked out once all of it is read."""

from dataclasses import dataclass, field

from .commands import WILD, Word
from .files import ANYWHERE, Directories, Files, Opening, after_cd, any_files
from .loops import CHANGE_VARIABLES, is_loop_value
from .operands import path_words
from .patterns import HOME, literal
from .reasons import AFTER_A_LINK, COMPUTED_PATH, IN_A_FILE, IN_A_VARIABLE
from .variables import Variables

Exits = tuple[Directories, Directories]
"""Where the shell may be after a command succeeds, and after it fails."""

_TILDE = Word(None, source="~", forms=(HOME,))
_READ_BY_CD = frozenset({"CDPATH", "PWD"})
# After these, or in what they start, `~` may be another directory. None is a command that is not seen.
_CHANGE_HOME = frozenset({"sudo", "su", "doas", "runuser", "env", "unset", None})
_CHANGE_GLOBS = frozenset({"shopt", "setopt"})


@dataclass(frozen=True, slots=True)
class Effects:
    """The commands that a process runs and the files that it opens. None stands for what cannot be known."""

    commands: list[tuple[str | None, list[str] | None]]
    """Each program's name, and its arguments."""
    paths: list[list[str] | None]
    """For each command, the absolute paths and globs that its arguments name."""
    openings: list[Opening]
    why_unknown: str = ""
    """Why a command is unknown, if one is."""
    lines: dict[int, str] = field(default_factory=dict)
    """By a command's index, its words with their globs and `~` as written, if nothing else hides its arguments."""

    @property
    def files(self) -> list[tuple[str, str | None]]:
        """Each "read" or "write", and each path that it may have."""
        return [(each.operation, path) for each in self.openings for path in sorted(each.paths, key=str)]

    def and_anything(self, why: str) -> "Effects":
        openings = self.openings + any_files(why)
        return Effects([*self.commands, (None, None)], [*self.paths, None], openings, why, self.lines)


def _in_a_line(word: Word) -> str | None:
    if word.text is not None:
        return word.text
    if word.source.startswith(("<(", ">(")) and word.single and word.pieces == ("/dev/fd/", ""):
        return "/dev/fd/63"
    return " ".join(map(literal, word.forms)) or None


class Findings:
    """The `Effects` so far, with the state that is needed to finish them."""

    def __init__(self, has_cdpath: bool, home: str | None) -> None:
        self.commands: list[tuple[str | None, list[str] | None]] = []
        self.files, self.variables, self.has_cdpath = Files(home), Variables(), has_cdpath
        self.moves = 0
        """How often the shell that is being followed has changed its directory."""
        self.has_moved = False
        """Whether any shell has changed its directory."""
        self.may_move_later = False
        """Whether a shell may change its directory at any moment, as in a function or a trap."""
        self.deferred: list[Opening] = []
        """The openings of functions and traps, which run in whatever directory is then current."""
        self._why_unknown = ""
        self._lines: dict[int, str] = {}
        self._script_files: set[int] = set()
        self._in_loops: set[int] = set()

    def command(self, program: str, args: list[Word], here: Directories) -> None:
        for word in path_words(program, args):
            self.files.name(len(self.commands), word, here)
        if any(map(is_loop_value, args)):
            self._in_loops.add(len(self.commands))
        texts = [word.text for word in args if word.text is not None]
        if program and len(texts) < len(args):
            written = [text for word in args if (text := _in_a_line(word)) is not None]
            if len(written) == len(args):
                self._lines[len(self.commands)] = " ".join([program, *written])
        self.commands.append((program or None, texts if len(texts) == len(args) else None))

    def after_cd(self, program: str, args: list[Word], here: Directories) -> Directories:
        words = [] if program == "popd" else args or ([_TILDE] if program == "cd" else [])
        return after_cd(here, [self.files.from_home(word) for word in words], searches=self.has_cdpath)

    def after_source(self, name: Word, here: Directories) -> Exits:
        """A file that is sourced may change the directory, but a virtual environment's `activate` does not."""
        if (name.text or "").endswith("venv/bin/activate"):
            return here, here
        return self.moved(here | ANYWHERE), here | ANYWHERE

    def moved(self, there: Directories) -> Directories:
        self.moves += 1
        self.has_moved = True
        return there

    def unknown_command(self, why: str) -> None:
        self.commands.append((None, None))
        self._why_unknown = self._why_unknown or why

    def script_file(self, name: Word, here: Directories) -> None:
        """The commands in a file are one unknown command, whose only path is that file."""
        # A shell also looks for a name without a slash in PATH.
        if "/" in (name.text or ""):
            self._script_files.add(len(self.commands))
            self.files.name(len(self.commands), name, here)
        self.unknown_command(IN_A_FILE)

    def unknown(self, why: str) -> Exits:
        """Shell text that we cannot see may run any command, open any file and go anywhere."""
        self.unknown_command(why)
        self.files.openings += any_files(why)
        return self.moved(ANYWHERE), ANYWHERE

    def effects(self) -> Effects:
        if self.variables.may_run_text():
            self.unknown(IN_A_VARIABLE)
        openings, assigned = self.files.openings, self.variables.holding_text
        programs = [program for program, _ in self.commands]
        if "ln" in programs:
            alone = programs.index("ln") if programs.count("ln") == 1 else -1
            self.files.mark_uncertain([each for each in openings if each.command != alone], AFTER_A_LINK)
        if self.files.uses_home and ("HOME" in assigned or _CHANGE_HOME.intersection(programs)):
            self.files.mark_uncertain(openings, COMPUTED_PATH)
        if "GLOBIGNORE" in assigned or _CHANGE_GLOBS.intersection(programs):
            globs = [each for each in openings if any(WILD in (path or "") for path in each.paths)]
            self.files.mark_uncertain(globs, COMPUTED_PATH)
        if CHANGE_VARIABLES.intersection(programs):
            self.files.mark_uncertain([each for each in openings if each.command in self._in_loops], COMPUTED_PATH)
        if self.may_move_later or (self.has_moved and assigned & _READ_BY_CD):
            self.files.mark_uncertain(openings)
        elif self.has_moved:
            self.files.mark_uncertain(self.deferred)
        named = self.files.named(len(programs))
        paths = [each if programs[at] or at in self._script_files else None for at, each in enumerate(named)]
        return Effects(self.commands, paths, self.files.all(), self._why_unknown, self._lines)
