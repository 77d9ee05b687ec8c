"""The ways in which a shell runs what a variable or an argument holds, without any `eval`.

Bash evaluates a variable that arithmetic names, and any subscript in a variable's name. Either can hold `$(…)`.
"""

import itertools
import re

from .commands import Word

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A shell runs or expands these, or they change which command a name stands for.
_RUN_BY_SHELLS = re.compile(r"BASH_(ENV|ALIASES|CMDS|FUNC_.*)|PS[0124]|PROMPT_COMMAND|SHELLOPTS|BASHOPTS|ZDOTDIR")
_ALWAYS_NUMBERS = frozenset({"RANDOM", "SRANDOM", "SECONDS", "OPTIND", "HISTCMD"})
_SET_BY_SHELLS = re.compile(r"_|REPLY|OPTARG|MAPFILE|FUNCNAME|DIRSTACK|(OLD)?PWD|BASH\w*")
_NUMBER = re.compile(r"\w+=(?:-?\d*|\$\(\([^()]*\)\))", re.ASCII)
_PLAIN_EXPANSION = re.compile(r"(?<![\w}])\$(?:[A-Za-z_]\w*+|[#?$!]|\{[A-Za-z_]\w*\}|\{#\w+(?:\[@\])?\})(?![\w$])")
_DECLARING = frozenset({"declare", "typeset", "local", "export", "readonly"})
_NAMING = frozenset({"read", "unset", "getopts", "mapfile", "readarray"})
_TAKES_TEXT = {"read": ("-p", "-d", "-t", "-n", "-N", "-u")}
# With any argument, or with an option that matches, these run text or give a name to another command.
_REDEFINING = {"alias": ".*=", "enable": "", "fc": "", "bind": "", "compgen": "", "complete": "", "hash": r"-\w*p"}
_REDEFINING |= {"jobs": r"-\w*x", "mapfile": r"-\w*C", "readarray": r"-\w*C", "wait": r"-\w*p"}
_REDEFINING |= {"set": r"-\w*[kH]|keyword|histexpand", "shopt": "cdable_vars|autocd|keyword|histexpand"}


class Variables:
    """What the scripts of one process do with variables, ignoring order. Inherited variables are trusted."""

    def __init__(self) -> None:
        self.holding_text: set[str] = set()
        self._evaluated = set(_ALWAYS_NUMBERS)
        self._runs_text = False

    def may_run_text(self) -> bool:
        return (
            self._runs_text
            or any(name in self.holding_text or _SET_BY_SHELLS.fullmatch(name) for name in self._evaluated)
            or any(map(_RUN_BY_SHELLS.fullmatch, self.holding_text))
        )

    def assign(self, word: Word) -> None:
        if not _NUMBER.fullmatch(word.text or word.source):
            self.holding_text.add(word.lead.partition("=")[0].rstrip("+"))

    def evaluate(self, arithmetic: str) -> None:
        self._evaluated.update(_NAME.findall(arithmetic))
        self._runs_text |= bool(re.search(r"[$`\['\\]", _PLAIN_EXPANSION.sub("", arithmetic)))

    def see_builtin(self, program: str, args: list[Word]) -> None:
        if (pattern := _REDEFINING.get(program)) is not None:
            options = args[: next((index for index, word in enumerate(args) if word.text == "--"), None)]
            self._runs_text |= any(
                re.match(pattern, word.text) if word.text is not None else program != "wait" for word in options
            )
        if program in _DECLARING:
            self._declare(program, args)
        elif program == "let":
            for word in args:
                self.evaluate(word.text or "$")
        elif program in _NAMING:
            for before, word in zip([Word.of(""), *args], args, strict=False):
                if before.text not in _TAKES_TEXT.get(program, ()):
                    self._name(word, is_set=program != "unset")
        elif program == "printf" and args and args[0].lead.startswith("-v"):
            for word in args[: 2 if args[0].text == "-v" else 1]:
                self._name(word, is_set=True)
        elif program in ("test", "[", "[["):
            for before, word in itertools.pairwise(args):
                if before.text == "-v":
                    self._name(word, is_set=False)

    def _declare(self, program: str, args: list[Word]) -> None:
        for word in args:
            if re.match(r"\w+\+?=", word.lead):
                self.assign(word)
                # Bash reads `declare 'a=(…)'` again, as an array.
                self._runs_text |= "=(" in word.lead
            elif word.lead.startswith("-"):
                self._runs_text |= word.text is None or (program != "export" and bool(set(word.text) & set("in")))
            else:
                self._name(word, is_set=False)
        if any(re.match(r"-\w*[aA]", word.lead) for word in args):
            self._runs_text |= any(word.text is None and bool(word.source) for word in args)

    def _name(self, word: Word, *, is_set: bool) -> None:
        if word.text is None or "[" in word.text:
            self._runs_text = True
        elif is_set:
            self.holding_text.add(re.sub(r"^-\w*?[av]", "", word.text))
