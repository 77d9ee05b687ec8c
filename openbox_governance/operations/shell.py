"""The commands in a shell script, as far as they can be read without running it."""

import re
import shlex

_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\#[^\n]*)
      | (?P<redirect>\d*(?:>>|>&|<&|>\||<>|<<<|<<-?|[<>]))
      | (?P<end>[;&|()\n])
      | (?P<word>(?:[^ \t\n;&|()<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_LEADS = frozenset({"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"})
_PREFIXES = frozenset({"exec", "command", "time"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# A name that the shell works out, an option of a prefix, or a built-in that runs text.
_UNKNOWABLE = re.compile(r"[$*?{]|\[.+\]|^-|^(?:eval|trap|alias)$")


def commands_in(script: str) -> list[list[str] | None]:
    """Each command's words, without redirections. None stands for a command that cannot be known."""
    found: list[list[str] | None] = [None] if "$(" in script or "`" in script else []
    words: list[str] = []
    redirected = False
    for token in _TOKEN.finditer(script.replace("\\\n", "") + "\n"):
        if token.lastgroup == "stray":
            return [*found, None]
        if token.lastgroup == "redirect":
            redirected = True
        elif token.lastgroup == "end":
            if words:
                found.append(None if _UNKNOWABLE.search(words[0]) else words)
            words, redirected = [], False
        elif token.lastgroup == "word":
            text = token[0]
            if not redirected and (words or not (text in _LEADS or text in _PREFIXES or _ASSIGNMENT.match(text))):
                words.append("".join(shlex.split(text)))
            redirected = False
    return found
