"""The value of a word: its quotes are removed, and its expansions are found.

The grammar takes some substitutions for plain text, so every character of a word is accounted for here.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from .commands import Command, Script, Unreadable, Word
from .grammar import WorkLimit
from .patterns import forms_of

_BARE = re.compile(r"""[^ \t\n;&|()<>'"\\$`]+""")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_C_QUOTED = re.compile(r"\$'(?:[^'\\]|\\.)*+'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_IN_QUOTES = re.compile(r"""\\\n|\\([$`"\\])|([^$`"\\]+|\\)""")
_IN_DOCUMENT = re.compile(r"\\\n|\\([$`\\])|([^$`\\]+|\\)")
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?!-]|\$(?![({]))", re.ASCII)
# Bash evaluates any other subscript or offset, and `${!x}` and `${x@P}`, which can run a command held in a variable.
_PARAMETER = re.compile(
    r"\$\{#?(\w+|[@*#?$!-])(?:\[(?:[@*]|-?\d+)\])?(?:(?::[ \d-]+){0,2}(?=\})|(:?[-=?+]|[#%/^,]))", re.ASCII
)
_IN_PARAMETER = re.compile(r"""(?:[^{}()'"\\$`]|\\[^\n']|'[^{}()'"\\$`]*+')++""")
_IN_ARITHMETIC = re.compile(r"[\w \t\n+*/%<>=!&|^~?:,;-]+", re.ASCII)
_TILDE = re.compile(r"(?:^|(?<=[=:]))~[^/:]*")


@dataclass(frozen=True, slots=True)
class ParseContext:
    """How the scripts inside a word are read."""

    is_bash: bool
    budget: WorkLimit
    script: Callable[[str], Script]
    substitution: Callable[[str, int], tuple[Script, int]]
    """Takes a text and the place of a `(` in it. Gives the script, and the place after its `)`."""


class Words:
    """A cursor in a text. The substitutions and arithmetic that it passes are added to `command`."""

    def __init__(self, text: str, position: int, command: Command, context: ParseContext) -> None:
        self.text, self.position, self._command, self._context = text, position, command, context
        self._parts: list[str | None] = []
        self._single = True

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self._context.budget.spend()
            self.position = found.end()
        return found

    def word(self) -> Word:
        start, self._parts, self._single = self.position, [], True
        bare: list[int] = []
        while True:
            if found := self.take(_BARE):
                bare.append(len(self._parts))
                self._parts.append(found[0])
            elif not self._quoted_or_expanded():
                break
        if self.position == start:
            raise Unreadable
        return self._finished(self.text[start : self.position], bare)

    def document(self) -> Word:
        """All of the text, as the body of a here-document whose delimiter has no quotes."""
        self._expanding(_IN_DOCUMENT, "")
        return self._finished("", [])

    def arithmetic(self) -> None:
        """From just after `((` to just after `))`."""
        start, depth = self.position, 0
        while depth or not self._skip("))"):
            if self._skip("("):
                depth += 1
            elif depth and self._skip(")"):
                depth -= 1
            elif not (self.take(_IN_ARITHMETIC) or self._expansion(quoted=True)):
                raise Unreadable
        self._command.arithmetic.append(self.text[start : self.position - 2])

    def _skip(self, text: str) -> bool:
        if found := self.text.startswith(text, self.position):
            self._context.budget.spend()
            self.position += len(text)
        return found

    def _quoted_or_expanded(self) -> bool:
        if self._skip("\\\n"):
            pass
        elif found := self.take(_ESCAPE) or self.take(_SINGLE_QUOTED):
            self._parts.append(found[1])
        elif self._skip('"'):
            self._expanding(_IN_QUOTES, '"')
        elif found := self.take(_C_QUOTED):
            if "\\'" in found[0] and not self._context.is_bash:  # dash ends the string there
                raise Unreadable
            self._parts.append(None)
        elif self._skip('$"'):
            self._parts.append(None)
            self._expanding(_IN_QUOTES, '"')
        elif self._skip("<(") or self._skip(">("):
            self._substitution()
            self._parts += ["/dev/fd/", None]
        else:
            return self._expansion(quoted=False)
        return True

    def _expanding(self, plain: re.Pattern[str], closing: str) -> None:
        while not (self._skip(closing) if closing else self.position == len(self.text)):
            if found := self.take(plain):
                self._parts.append(found[1] or found[2] or "")
            elif not self._expansion(quoted=True):
                raise Unreadable

    def _expansion(self, *, quoted: bool) -> bool:
        start, value = self.position, None
        if self._skip("$(("):
            self.arithmetic()
        elif self._skip("$("):
            value = _output(self._substitution())
        elif found := self.take(_BACKTICKS):
            if '\\"' in found[1] or "\\\n" in found[1]:  # what these mean depends on the shell and the place
                raise Unreadable
            self._command.substitutions.append(self._context.script(re.sub(r"\\([$`\\])", r"\1", found[1])))
        elif found := self.take(_PARAMETER):
            self._operand(found)
        elif not self.take(_VARIABLE):
            if self.text.startswith(("${", "$[", "$\\\n", "$$"), start):
                raise Unreadable
            if self._skip("$"):
                self._parts.append("$")
            return self.position > start
        self._parts.append(value if quoted else None)
        self._single &= quoted and (value is not None or "@" not in self.text[start : self.position])
        # The name may go on in the next line.
        if self.text.startswith("\\\n", self.position) and _VARIABLE.fullmatch(self.text, start, self.position):
            raise Unreadable
        return True

    def _substitution(self) -> Script:
        script, self.position = self._context.substitution(self.text, self.position - 1)
        self._command.substitutions.append(script)
        return script

    def _operand(self, parameter: re.Match[str]) -> None:
        if parameter[2] in ("=", ":="):
            self._command.assignments.append(Word(None, f"{parameter[1]}="))
        known = len(self._parts)
        while not self._skip("}"):
            if self._skip('"'):
                self._expanding(_IN_QUOTES, '"')
            elif self.text.startswith("$'", self.position) or not (
                self.take(_IN_PARAMETER) or self._expansion(quoted=True)
            ):
                raise Unreadable
        del self._parts[known:]

    def _finished(self, source: str, bare: list[int]) -> Word:
        """`bare` are the parts without quotes, in which patterns, braces and `~` have a meaning."""
        unquoted = set(bare)
        bare_text = "".join(self._parts[index] or "" for index in bare)
        is_pattern = _is_pattern(bare_text)
        has_tilde = source.startswith("~") or bool(re.match(r"\w+\+?=", source))
        # No script holds a NUL, so it can stand for what is unknown.
        marked = ""
        for index, part in enumerate(self._parts):
            text = "\0" if part is None else part
            if index in unquoted and is_pattern:
                text = re.sub(r"[][*?{}]", "\0", text)
            marked += _TILDE.sub("\0", text) if index in unquoted and has_tilde else text
        lead, tail = marked.partition("\0")[0], marked.rpartition("\0")[2]
        if "\0" not in marked:
            return Word(marked, lead, tail, self._single and not is_pattern, source)
        # What stands between brackets or braces is a choice, and need not be there.
        pieces = (lead, tail) if "[" in bare_text or "{" in bare_text else tuple(marked.split("\0"))
        parts = [(part, index in unquoted) for index, part in enumerate(self._parts) if part is not None]
        forms = forms_of(parts, is_bash=self._context.is_bash) if len(parts) == len(self._parts) else ()
        return Word(None, lead, tail, self._single and not is_pattern, source, pieces if self._single else (), forms)


def _is_pattern(bare: str) -> bool:
    braced = bare.partition("{")[2].rpartition("}")[0]
    return "*" in bare or "?" in bare or "]" in bare.partition("[")[2] or "," in braced or ".." in braced


def _output(script: Script) -> str | None:
    if len(script) != 1 or len(script[0].commands) != 1:
        return None
    printed = script[0].commands[0].output(None)
    return printed and printed.rstrip("\n")
