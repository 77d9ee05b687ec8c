"""Reads a command line's options: as `getopt` does, and as a shell does to find its script."""

import re
from collections import deque
from dataclasses import dataclass
from typing import Literal

from .commands import Command, Unreadable, Word
from .reasons import COMPUTED

Options = list[tuple[str, Word]]
_NO_VALUE = Word.of("")

SHELLS = frozenset({"sh", "bash", "rbash", "dash", "ash", "hush", "zsh", "ksh", "ksh93", "mksh", "posh", "yash"})
STANDARD_INPUT = ("/dev/stdin", "/dev/fd/0")
_LONG_OPTIONS = ("--login", "--noprofile", "--norc", "--posix", "--noediting", "--restricted", "--verbose")
# Not `-k` and `-H`, which change how a script is read.
_LETTERS = re.compile(r"[-+][abcefhilmnprstuvxBCEOPTo]+")
_SETTINGS = re.compile(r"pipefail|err(exit|trace)|no(unset|glob|clobber|exec)|xtrace|verbose|posix|(null|dot|ext)glob")
_TAKING_INPUT = frozenset({"read", "mapfile", "readarray", "head", "dd", "sed"})
_OPTIONS_UNKNOWN = "The shell is given an option that may change how it reads its script. Leave the option out."


def read_options(args: list[Word], known: str, stop_at: tuple[str, ...] = ()) -> tuple[Options, list[Word]]:
    """The options up to the first operand, and the words after them.

    `known` lists their names. One that ends in `=` takes a value, and one that ends in `?` may have a value attached.
    Any other option raises `Unreadable`, since we cannot tell whether the next word is its value.
    """
    kinds = {name.rstrip("=?"): name[-1] for name in known.split()}
    options: Options = []
    rest = deque(args)
    while rest and rest[0].text != "-" and not (options and options[-1][0] in stop_at):
        word = rest[0]
        if word.lead[:1] != "-" and (word.lead or word.text is not None or "/" in word.tail):
            break
        if word.text is None:
            raise Unreadable
        rest.popleft()
        if word.text == "--":
            break
        for name, attached in _named(word.text, kinds):
            if attached is None and kinds[name] == "=":
                if not rest or not rest[0].single:
                    raise Unreadable
                options.append((name, rest.popleft()))
            else:
                options.append((name, Word.of(attached) if attached else _NO_VALUE))
    return options, list(rest)


def _named(text: str, kinds: dict[str, str]) -> list[tuple[str, str | None]]:
    """The options in one word, each with the value that is attached to it."""
    if text.startswith("--"):
        name, equals, value = text[2:].partition("=")
        if len(name) < 2 or name not in kinds:
            raise Unreadable
        return [(name, value if equals else None)]
    found: list[tuple[str, str | None]] = []
    for after, letter in enumerate(text[1:], 2):
        if letter not in kinds:
            raise Unreadable
        if kinds[letter] in "=?":
            return [*found, (letter, text[after:] or None)]
        found.append((letter, None))
    return found


@dataclass(frozen=True, slots=True)
class ScriptOrigin:
    """Where a shell reads a script. `word` is the script for an "argument", and its name for a "file"."""

    kind: Literal["argument", "file", "input"]
    word: Word | None = None


def script_origins(args: list[Word]) -> list[ScriptOrigin]:
    if [word.text for word in args] in (["--version"], ["--help"]):
        return []
    letters, position = "", 0
    while position < len(args) and (option := args[position].lead).startswith(("-", "+")):
        if args[position].text is None or not (_LETTERS.fullmatch(option) or option in ("-", "--", *_LONG_OPTIONS)):
            raise Unreadable(_OPTIONS_UNKNOWN)
        position += 1
        if option in ("-", "--"):
            break
        if option not in _LONG_OPTIONS:
            letters += option
            settings = args[position : position + option.lower().count("o")]
            if not all(_SETTINGS.fullmatch(word.text or "") for word in settings):
                raise Unreadable(_OPTIONS_UNKNOWN)
            position += len(settings)
    operand = args[position] if position < len(args) else None
    if operand is not None and operand.text is None and not operand.lead and "/" not in operand.tail:
        raise Unreadable(COMPUTED)  # it may be another option
    reading = [ScriptOrigin("input")] if "s" in letters else []
    if "i" in letters and (reading or "c" not in letters):
        raise Unreadable(_OPTIONS_UNKNOWN)  # `!` would bring back earlier lines
    if "c" in letters:
        return [ScriptOrigin("argument", operand), *reading] if operand else []
    if reading or operand is None or operand.text in STANDARD_INPUT:
        return [ScriptOrigin("input")]
    return [ScriptOrigin("file", operand)]


def takes_input(command: Command) -> bool:
    """Whether it can take a part of a script that arrives on standard input, which changes how the rest is read."""
    name = command.words[0].text if command.words else None
    is_fed = any(redirect.descriptor == 0 for redirect in command.redirects)
    return name == "exec" if is_fed else name in _TAKING_INPUT
