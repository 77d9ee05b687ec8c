"""Programs that start another program, such as `env`, `sudo` and `find`, and what they start."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from .commands import ANY_WORD, ANY_WORDS, Unreadable, Word
from .found import PIPED, found_by
from .options import Options, read_options
from .reasons import MAY_BE_AN_ACTION, MAY_BECOME_ACTIONS


@dataclass(frozen=True, slots=True)
class Child:
    """A command that a launcher starts."""

    words: list[Word]
    directory: Word | None = None
    """Where it starts, if not where its launcher did."""
    assignments: list[Word] = field(default_factory=list)
    has_input: bool = True
    """Whether it gets all of its launcher's standard input."""
    has_new_root: bool = False
    why_unknown: str = ""
    """Why its words cannot be told, if they cannot."""


# Options are in the notation of `read_options`. The number is how many operands come before the command.
_PLAIN: dict[str, tuple[str, int]] = {
    "builtin": ("", 0),
    "busybox": ("list", 0),
    "caffeinate": ("d i m s u t= w=", 0),
    "chrt": ("a b d f i o r R v T= P= D= all-tasks batch fifo idle other rr reset-on-fork", 1),
    "command": ("p", 0),
    "exec": ("c l a=", 0),
    "fakeroot": ("u", 0),
    "ionice": ("t c= n= ignore class= classdata=", 0),
    "nice": ("n= adjustment= 0 1 2 3 4 5 6 7 8 9", 0),
    "nocorrect": ("", 0),
    "noglob": ("", 0),
    "nohup": ("", 0),
    "setsid": ("c f w ctty fork wait", 0),
    "stdbuf": ("i= o= e= input= output= error=", 0),
    "strace": ("c C f F q r t T v x y e= s= p= P= trace=", 0),
    "taskset": ("a c all-tasks cpu-list", 1),
    "time": ("a p q v l f= o= append portability quiet verbose format= output=", 0),
    "timeout": ("v k= s= foreground preserve-status verbose kill-after= signal=", 1),
    "toybox": ("", 0),
}
_ENV = "i 0 v u= C= S= ignore-environment null debug unset= chdir= split-string= default-signal? ignore-signal?"
_SUDO = (
    "A b B E H i k K n N P s S v C= D= g= p= r= t= T= u= askpass background bell preserve-env? set-home login shell "
    "non-interactive preserve-groups stdin validate reset-timestamp chdir= group= prompt= user="
)
_XARGS = (
    "0 o p r t x a= d= E= I= L= n= P= s= e? i? l? null open-tty interactive no-run-if-empty verbose exit arg-file= "
    "delimiter= max-args= max-procs= max-chars= eof? replace? max-lines?"
)
_FLOCK = "s x e u n o F w= E= shared exclusive unlock nb nonblock close no-fork verbose timeout= wait="
_WATCH = "b c e g p t w x d? n= q= beep color errexit chgexit precise no-title no-wrap exec differences? interval="
_SU = "l m p P c= g= G= s= u= login preserve-environment pty command= session-command= group= shell= user="
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_MOST_ACTIONS = 32
REPEATING = frozenset({"find", "watch", "xargs"})
"""These may start their command many times."""
_SHELL = [Word.of("sh"), Word.of("-c")]


def launches(program: str, args: list[Word]) -> list[Child]:
    """What this program starts. Raises `Unreadable` if it starts something, and we cannot tell what."""
    if (read := _READERS.get(program)) is None and program not in _PLAIN:
        return []
    if [word.text for word in args] in (["--help"], ["--version"]):
        return []
    try:
        found = read(args) if read else _plain(args, *_PLAIN[program])
        return [_moved(launch) if launch.directory else launch for launch in found if launch.words]
    except Unreadable:
        raise Unreadable(f"What {program} starts cannot be told from its arguments. Start that directly.") from None


def _moved(launch: Child) -> Child:
    """A glob is expanded where the launcher starts, and not where its child does."""
    return replace(launch, words=[replace(word, forms=()) if word.forms else word for word in launch.words])


def _plain(args: list[Word], options: str, operands: int) -> Iterator[Child]:
    yield Child(_after(read_options(args, options)[1], operands))


def _after(words: list[Word], operands: int) -> list[Word]:
    if not all(word.single for word in words[:operands]):
        raise Unreadable
    return words[operands:]


def _given(options: Options, *names: str) -> Word | None:
    return next((value for name, value in reversed(options) if name in names), None)


def _with_assignments(words: list[Word], directory: Word | None) -> Child:
    count = next((index for index, word in enumerate(words) if not word.is_assignment), len(words))
    return Child(words[count:], directory, words[:count])


def _joined(words: list[Word]) -> Word:
    texts = [word.text for word in words if word.text is not None]
    return Word.of(" ".join(texts)) if len(texts) == len(words) else ANY_WORD


def _env(args: list[Word]) -> Iterator[Child]:
    options, rest = read_options(args, _ENV, stop_at=("S", "split-string"))
    if (split := _given(options[-1:], "S", "split-string")) is not None:
        # Its rules for escapes, variables and comments are its own.
        if split.text is None or not re.fullmatch(r"""(?:[^\\$#'"]|'[^\\']*+'|"[^\\$"]*+")*+""", split.text):
            raise Unreadable
        fields = re.findall(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""", split.text, re.ASCII)
        words = [Word.of(re.sub(r"""'([^']*)'|"([^"]*)\"""", r"\1\2", each)) for each in fields]
        more, rest = read_options(words + rest, _ENV)
        options += more
        if _given(more, "S", "split-string"):
            raise Unreadable
    yield _with_assignments(rest[1:] if rest and rest[0].text == "-" else rest, _given(options, "C", "chdir"))


def _sudo(args: list[Word]) -> Iterator[Child]:
    options, rest = read_options(args, _SUDO)
    launch = _with_assignments(rest, ANY_WORD if _given(options, "i", "login") else _given(options, "D", "chdir"))
    if _given(options, "i", "login", "s", "shell"):
        # The words go to a shell, with everything escaped but `$`.
        words = [ANY_WORDS if "$" in (word.text or "$") else word for word in launch.words]
        launch = replace(launch, words=[Word.of("command"), *words] if words else _SHELL[:1])
    yield replace(launch, has_input=not _given(options, "S", "stdin"))


def _doas(args: list[Word]) -> Iterator[Child]:
    options, rest = read_options(args, "n s L u=")
    yield Child(_SHELL[:1] if _given(options, "s") else rest)


def _su(args: list[Word]) -> Iterator[Child]:
    options, rest = read_options(args, _SU)
    if _given(options, "u", "user"):  # `runuser -u USER COMMAND`
        yield Child(rest)
        return
    operands: list[str | None] = []
    while rest and len(operands) < 3:
        operands.append(rest[0].text)
        more, rest = read_options(_after(rest, 1), _SU)
        options += more
    if None in operands or len(operands) > 1 + ("-" in operands):
        raise Unreadable
    shell, script = _given(options, "s", "shell") or _SHELL[0], _given(options, "c", "command", "session-command")
    is_login = "-" in operands or _given(options, "l", "login")
    yield Child([shell, _SHELL[1], script] if script else [shell], ANY_WORD if is_login else None)


def _xargs(args: list[Word]) -> Iterator[Child]:
    options, rest = read_options(args, _XARGS)
    words = rest or [Word.of("echo")]
    if (mark := _given(options, "I", "i", "replace")) is not None:
        if mark.text is None:
            raise Unreadable
        words = [_filled_in(word, mark.text or "{}") for word in words]
    # A later `-L` or `-n` undoes `-I`.
    appends = mark is None or _given(options, "L", "l", "n", "max-lines", "max-args")
    yield Child([*words, ANY_WORDS] if appends and words[-1].source != PIPED else words, has_input=False)


def _filled_in(word: Word, mark: str) -> Word:
    return word if word.text is not None and mark not in word.text else Word(None, single=word.single)


def _find(args: list[Word]) -> Iterator[Child]:
    """A word that is not a constant may be an action, or the `;` that ends one."""
    if any(not word.single and word.may_be(*_FIND_ACTIONS, ";", "+") for word in args):
        yield Child([ANY_WORDS], why_unknown=MAY_BECOME_ACTIONS)
    actions = [(start, word) for start, word in enumerate(args, 1) if word.single and word.may_be(*_FIND_ACTIONS)]
    if len(actions) > _MOST_ACTIONS:
        raise Unreadable
    for start, word in actions:
        rest, is_open = args[start:], word.text is None
        ends = (
            index
            for index, each in enumerate(rest)
            if each.text == ";" or (each.text == "+" and rest[index - 1].text == "{}")
        )
        end = next(ends, None)
        if is_open and (not rest or rest[0].lead.startswith("-") or (end is None and all(w.text for w in rest[1:]))):
            continue
        file = Word(None, forms=found_by(args[: start - 1]))
        words = [file if each.text == "{}" else _filled_in(each, "{}") for each in rest[:end]]
        if end is not None and rest[end].text == "+":
            words[-1:] = [replace(file, single=False)]
        why = MAY_BE_AN_ACTION if is_open and words and words[0].text is None else ""
        yield Child(words, None if word.text in ("-exec", "-ok") else ANY_WORD, has_input=False, why_unknown=why)


def _flock(args: list[Word]) -> Iterator[Child]:
    words = _after(read_options(args, _FLOCK)[1], 1)
    yield Child([*_SHELL, *words[1:]] if words and words[0].text in ("-c", "--command") else words)


def _watch(args: list[Word]) -> Iterator[Child]:
    options, rest = read_options(args, _WATCH)
    yield Child(rest if _given(options, "x", "exec") else [*_SHELL, _joined(rest)], has_input=False)


def _chroot(args: list[Word]) -> Iterator[Child]:
    words = _after(read_options(args, "userspec= groups= skip-chdir")[1], 1)
    yield Child(words or _SHELL[:1], has_new_root=True)


def _unread(args: list[Word]) -> Iterator[Child]:
    raise Unreadable


_READERS: dict[str, Callable[[list[Word]], Iterator[Child]]] = {
    "chroot": _chroot,
    "doas": _doas,
    "env": _env,
    "find": _find,
    "flock": _flock,
    "runuser": _su,
    "su": _su,
    "sudo": _sudo,
    "watch": _watch,
    "xargs": _xargs,
    # These start a command too, by rules that we do not read.
    **dict.fromkeys(("csh", "tcsh", "fish", "parallel", "script", "sg", "nsenter", "unshare", "setpriv"), _unread),
    **dict.fromkeys(("pkexec", "prlimit", "systemd-run", "cmd.exe", "powershell.exe", "pwsh"), _unread),
}
