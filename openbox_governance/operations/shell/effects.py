"""Follows a command into the scripts and programs that it starts, and gathers what they do."""

import ntpath
from dataclasses import dataclass, replace

from . import reasons
from .commands import ANY_WORDS, Command, Pipeline, Script, Unreadable, Word
from .files import ANYWHERE, Directories, joined
from .findings import Effects, Exits, Findings
from .found import with_found_files
from .grammar import WorkLimit
from .launchers import REPEATING, launches
from .loops import READERS, with_loop_values
from .options import SHELLS, STANDARD_INPUT, script_origins, takes_input
from .simple import ASSIGNMENT, RESERVED
from .syntax import parse

_DEEPEST = 16
_PREFIXES = frozenset({"exec", "command", "builtin", "time"})
# We rely on what these do, so a function must not take their place.
_RELIED_ON = frozenset({"cd", "pushd", "exit", "printf", "find", *READERS, *_PREFIXES})


def effects_of(
    program: str, args: list[str] | None, directories: list[str], *, has_cdpath: bool = False, home: str | None = None
) -> Effects:
    """`directories` are the names of the working directory. With none, relative paths are unknown."""
    found = Findings(has_cdpath, home)
    words = [Word.of(program), *([ANY_WORDS] if args is None else map(Word.of, args))]
    try:
        _Tracer(found).run(words, frozenset(directories) or ANYWHERE, _Setting(), None)
    except Unreadable as fault:
        found.unknown(fault.why)
    except RecursionError:
        found.unknown(reasons.TOO_DEEP)
    return found.effects()


@dataclass(frozen=True, slots=True)
class _Setting:
    in_shell: bool = False
    is_bash: bool = False
    script_is_input: bool = False
    depth: int = 0


class _Tracer:
    """Walks through commands without running them. `here` is every directory that the shell may be in."""

    def __init__(self, found: Findings) -> None:
        self._found, self._budget = found, WorkLimit()

    def run(self, words: list[Word], here: Directories, setting: _Setting, stdin: str | None) -> Exits:
        self._budget.spend(characters=len(words))
        first, args = words[0], words[1:]
        if setting.depth > _DEEPEST:
            return self._found.unknown(reasons.TOO_DEEP)
        if first.text is None and not (first.single and "/" in first.tail):
            return self._found.unknown(reasons.COMPUTED)
        program, setting = ntpath.basename(first.tail), replace(setting, depth=setting.depth + 1)
        is_builtin = setting.in_shell and first.text == program
        is_lookup = program == "command" and bool(args) and args[0].text in ("-v", "-V")
        if is_lookup or not (is_builtin and program in _PREFIXES):
            self._found.command(program, args, here)
        try:
            if is_builtin and not is_lookup and (outcome := self._builtin(program, args, here, setting, stdin)):
                return outcome
            if program in SHELLS:
                self._shell(program, args, here, setting, stdin)
            elif not is_lookup:
                self._launcher(program, args, here, setting, stdin)
        except Unreadable as fault:
            self._found.unknown(fault.why)
        return here, here

    def _launcher(
        self, program: str, args: list[Word], here: Directories, setting: _Setting, stdin: str | None
    ) -> None:
        for launch in launches(program, args):
            if launch.why_unknown:
                self._found.unknown(launch.why_unknown)
                continue
            for word in launch.assignments:
                self._found.variables.assign(word)
            there = joined(here, launch.directory) if launch.directory else here
            known = len(self._found.files.openings)
            self.run(launch.words, there, replace(setting, in_shell=False), stdin if launch.has_input else None)
            if launch.has_new_root:
                self._found.files.mark_uncertain(self._found.files.openings[known:], reasons.UNDER_A_NEW_ROOT)
            if program in REPEATING:
                self._found.files.repeat(known)

    def _shell(self, program: str, args: list[Word], here: Directories, setting: _Setting, stdin: str | None) -> None:
        moves = self._found.moves
        for origin in script_origins(args):
            inner = _Setting(True, program == "bash", origin.kind == "input", setting.depth)
            if origin.word is None:
                self._text(stdin, here, inner, reasons.ON_INPUT)
            elif origin.kind == "file":
                self._script_file(origin.word, here)
            else:
                self._text(origin.word.text, here, inner)
        self._found.moves = moves

    def _script_file(self, name: Word, here: Directories) -> None:
        """A script file's commands are unknown. The files that it opens are not judged, as for any other program."""
        if name.source.startswith("<(") or name.lead.startswith(("/dev/", "/proc/")):
            raise Unreadable(reasons.COMPUTED)
        self._found.script_file(name, here)

    def _builtin(
        self, program: str, args: list[Word], here: Directories, setting: _Setting, stdin: str | None
    ) -> Exits | None:
        self._found.variables.see_builtin(program, args)
        if program in _PREFIXES:
            return self._prefixed(program, args, here, setting, stdin)
        if program in ("cd", "pushd", "popd", "chdir"):
            return self._found.moved(self._found.after_cd(program, args, here)), here
        if program == "exit" and len(args) < 2 and all((word.text or "").isdigit() for word in args):
            return frozenset(), frozenset()
        args = args[1:] if args and args[0].text == "--" else args
        if program == "eval":
            texts = [word.text for word in args if word.text is not None]
            done, failed = self._text(" ".join(texts) if len(texts) == len(args) else None, here, setting)
            return done | here, done | failed | here
        if program == "trap" and args and args[0].text not in ("-", "-l", "-p") and (args[1:] or not args[0].single):
            self._later(self._parsed(args[0].text, setting), here, setting)
        elif program in ("source", ".") and args:
            if args[0].text in STANDARD_INPUT:
                self._text(stdin, here, replace(setting, script_is_input=True), reasons.ON_INPUT)
            else:
                self._script_file(args[0], here)
            return self._found.after_source(args[0], here)
        return None

    def _prefixed(
        self, program: str, args: list[Word], here: Directories, setting: _Setting, stdin: str | None
    ) -> Exits:
        for words in (launch.words for launch in launches(program, args)):
            while program == "time" and words and ASSIGNMENT.match(words[0].source):
                self._found.variables.assign(words[0])
                words = words[1:]
            if words and words[0].source in RESERVED:
                raise Unreadable
            if words:
                done, failed = self.run(words, here, setting, stdin)
                here |= done | failed
        return here, here

    def _parsed(self, text: str | None, setting: _Setting, if_unknown: str = reasons.COMPUTED) -> Script:
        if text is None:
            raise Unreadable(if_unknown)
        return parse(text, is_bash=setting.is_bash, budget=self._budget)

    def _text(
        self, text: str | None, here: Directories, setting: _Setting, if_unknown: str = reasons.COMPUTED
    ) -> Exits:
        return self._script(self._parsed(text, setting, if_unknown), here, setting)

    def _script(self, script: Script, here: Directories, setting: _Setting) -> Exits:
        done, failed, start = here, here, here
        for pipeline in script:
            if pipeline.after == "&":  # what came before it ran in a shell of its own
                done = failed = done | failed | start
            elif pipeline.after == "&&":
                done, also = self._pipeline(pipeline, done, setting)
                failed |= also
            elif pipeline.after == "||":
                also, failed = self._pipeline(pipeline, failed, setting)
                done |= also
            else:
                start = done | failed
                done, failed = self._pipeline(pipeline, start, setting)
        return done, failed

    def _pipeline(self, pipeline: Pipeline, here: Directories, setting: _Setting) -> Exits:
        stdin, done, failed = None, here, here
        for index, command in enumerate(with_found_files(pipeline.commands)):
            if setting.script_is_input and index == 0 and takes_input(command):
                self._found.unknown(reasons.UNCERTAIN)
            done, failed = self._command(command, here, setting, command.input(stdin))
            stdin = command.output(stdin)
        # Some shells run the last command of a pipeline themselves.
        if len(pipeline.commands) > 1:
            done = failed = done | failed | here
        return (failed, done) if pipeline.negated else (done, failed)

    def _command(self, command: Command, here: Directories, setting: _Setting, stdin: str | None) -> Exits:
        for script in command.substitutions:
            self._subshell(script, here, setting)
        for word in command.assignments:
            self._found.variables.assign(word)
        for text in command.arithmetic:
            self._found.variables.evaluate(text)
        known = len(self._found.files.openings)
        for redirect in command.redirects:
            self._found.files.redirect(redirect, here)
            # Dash reads `a &>f` as `a & >f`, which undoes any `cd` that came with `a`.
            if redirect.operator.startswith("&") and not setting.is_bash:
                self._found.may_move_later |= self._found.has_moved or "cd" in (word.text for word in command.words)
        if command.kind == "function":
            self._found.deferred += self._found.files.repeat(known)
        done, failed = self._body(command, here, setting, stdin)
        return done, failed | here if command.redirects else failed

    def _body(self, command: Command, here: Directories, setting: _Setting, stdin: str | None) -> Exits:
        if command.kind == "simple":
            return self.run(command.words, here, setting, stdin) if command.words else (here, here)
        if command.kind == "unreadable":
            return self._found.unknown(command.why_unreadable)
        if command.kind == "group":
            return self._script([pipeline for body in command.bodies for pipeline in body], here, setting)
        moves, known = self._found.moves, len(self._found.files.openings)
        for body in with_loop_values(command):
            if command.kind == "subshell":
                self._subshell(body, here, setting)
            elif command.kind == "function":
                self._later(body, here, setting)
            else:
                here = here.union(*self._script(body, here, setting))
        if command.kind == "function" and command.words[0].text in _RELIED_ON:
            self._found.unknown(reasons.UNCERTAIN)
        if command.kind == "loop":
            repeated = self._found.files.repeat(known)
            if self._found.moves > moves:
                self._found.files.mark_uncertain(repeated)
                here |= ANYWHERE
        return here, here

    def _subshell(self, script: Script, here: Directories, setting: _Setting) -> None:
        moves = self._found.moves
        self._script(script, here, setting)
        self._found.moves = moves

    def _later(self, script: Script, here: Directories, setting: _Setting) -> None:
        moves, known = self._found.moves, len(self._found.files.openings)
        self._script(script, here, setting)
        self._found.deferred += self._found.files.repeat(known)
        self._found.may_move_later |= self._found.moves > moves
