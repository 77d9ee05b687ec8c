"""Which arguments of a command may name a path. A word counts unless the program is known to take it as text."""

import re
from collections.abc import Iterator

from .commands import WILD, Unreadable, Word
from .launchers import launches
from .options import SHELLS
from .patterns import literal

_ONLY_TEXT = frozenset(
    {"echo", "printf", "export", "declare", "local", "readonly", "unset", "set", "read", "eval", "trap", "exit"}
    | {"return", "shift", "sleep", "seq", "tr", "basename", "dirname", "which", "type", "command", "true", "false"}
)
_SEARCH = r"-[eABCm]|--regexp|--exclude(-dir)?"
# The options whose value is text, and not a path.
_TEXT_OPTIONS = {
    **dict.fromkeys(("grep", "egrep", "fgrep"), _SEARCH),
    **dict.fromkeys(("awk", "gawk"), r"-[Fv]"),
    "rg": rf"{_SEARCH}|-[tT]|--type",
    "sed": r"-e|--expression",
    "git": r"-a?m|--(message|grep|author|format|pretty|since|until)",
    "find": r"-i?(name|path|regex|wholename)|-printf",
    "cut": r"-d|--delimiter",
    "sort": r"-t",
    "tree": r"-[IP]",
    "pytest": r"-[km]",
    "tar": r"--exclude",
}
# The first operand of these is a pattern or a program, unless an option gives that.
_TEXT_FIRST = frozenset({"grep", "egrep", "fgrep", "rg", "sed", "awk", "gawk", "jq"})
_GIVES_THE_TEXT = re.compile(r"-[a-zA-Z]*[ef]|--(reg|exp|file|from-file|source)")
_SELECTS_FILES = ("-g", "--glob", "--include")
_URL = re.compile(r"(?!file:)[a-z][a-z\d+.-]*://", re.IGNORECASE)
# `--output=x`, `of=x`, `-o./x`, `@x` and `file://x`.
_BEFORE_A_PATH = re.compile(r"[\w.-]+=@?|-[a-zA-Z]+(?=[/.])|@|file://")
_STREAMS = ("", "-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")


def path_words(program: str, args: list[Word]) -> Iterator[Word]:
    """The words that may name a path, without any option that is joined to them."""
    if program in _ONLY_TEXT:
        return
    for word, is_option in _not_text(program, _own(program, args)):
        if word.source.startswith(("<(", ">(")) or (_URL.match(word.lead) and word.single):
            continue
        if not (forms := word.forms or ([] if word.text is None else [literal(word.text)])):
            yield word
        for form in forms:
            names = _names_in(form, program, is_option)
            yield from (Word(None, name, forms=(name,)) if WILD in name else Word.of(name) for name in names)


def _own(program: str, args: list[Word]) -> list[Word]:
    """The arguments without those that are passed on to another program, which is a command of its own."""
    try:
        passed = {id(word) for child in launches(program, args) if not child.why_unknown for word in child.words}
    except Unreadable:
        return args
    return [word for word in args if id(word) not in passed]


def _not_text(program: str, args: list[Word]) -> Iterator[tuple[Word, bool]]:
    """Each word that is not known to be text, and whether it is an option."""
    takes_text = re.compile(r"-[a-z]*c" if program in SHELLS else _TEXT_OPTIONS.get(program, "(?!)"))
    expects_text = program in _TEXT_FIRST and not any(_GIVES_THE_TEXT.match(word.lead) for word in args)
    is_value, has_options = False, True
    for word in args:
        is_option = has_options and word.lead.startswith("-") and not is_value
        if is_option and word.text == "--":
            has_options = False
        elif is_option and takes_text.fullmatch(word.lead.partition("=")[0]) and word.single:
            is_value = word.text is not None and "=" not in word.text
        elif is_option:
            expects_text &= word.text not in _SELECTS_FILES
            yield word, True
        else:
            # What the shell may split, or what may turn out to be an option, is more than the text.
            may_be_option = not is_value and word.text is None and not word.lead
            if not (is_value or expects_text) or not word.single or may_be_option:
                yield word, False
            is_value, expects_text = False, expects_text and is_value


def _names_in(text: str, program: str, is_option: bool) -> list[str]:
    names = [] if is_option else [text]
    if prefix := _BEFORE_A_PATH.match(text):
        names.append(text[prefix.end() :])
    if program == "git" and not is_option:
        names.append(text.partition(":")[2])  # `HEAD:.env`
    return [name for name in names if name not in _STREAMS]
