"""A script's syntax tree, from tree-sitter-bash.

The grammar misreads here-documents, escapes and some characters, and its scanner is C code that trusts its input. So
it parses an outline of the script: ASCII text of the same length and structure, with those parts made plain.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from .commands import Unreadable
from .reasons import TOO_LARGE

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_MOST_CHARACTERS = 1_000_000
_MOST_STEPS = 20_000
_MOST_WRONG_GUESSES = 8
# The grammar's time and memory can grow with the square of the number of brackets, redirections and pipes.
_MOST_OPENINGS = 3_000
_OPENING = re.compile(r"[(\[{`<>]")
_OPENINGS_PER_PIPE = 3
# After an error it may scan the rest of the text again and again, so it gets the text in pieces, which are counted.
_PIECE, _MOST_PIECES = 256, 20_000

_ORDINARY = re.compile(r"\\[^\n']|[^\t\n -~]|(?<![^\s;&|(])\[(?=[ \t])")
_INPUT_OPERATOR = re.compile(r"<<<|<<-?|<>")
_DOCUMENT = re.compile(
    r"""(?<!<)<<(-?)[ \t]*+((?:[\w.:@%+,/-]|\\\w|'[^'\n]*+'|"[^"\n$`\\]*+")++)(?=[ \t\n;&|<>)])""",
)
_LINE_END = re.compile(r"(?<!\\)\n")
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\""")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_HOLDS_LINES = re.compile(
    r"program|list|pipeline|subshell|do_group|case_item|function_definition|\w+_(clause|substitution)"
    r"|(if|for|while|case|compound)_statement|\n"
)


class WorkLimit:
    """Bounds the work for one process, whatever its scripts hold and however they nest."""

    def __init__(self) -> None:
        self._characters, self._steps, self._openings = _MOST_CHARACTERS, _MOST_STEPS, _MOST_OPENINGS
        self._pieces = _MOST_PIECES

    def piece(self, text: bytes, start: int) -> bytes:
        """The next piece for the parser. When none is left, the text seems to end, and the next `spend` raises."""
        self._pieces -= 1
        return text[start : start + _PIECE] if self._pieces >= 0 else b""

    def spend(self, steps: int = 1, characters: int = 0, openings: int = 0) -> None:
        self._steps -= steps
        self._characters -= characters
        self._openings -= openings
        if min(self._steps, self._characters, self._openings, self._pieces) < 0:
            raise Unreadable(TOO_LARGE)


@dataclass(frozen=True, slots=True)
class HereDocument:
    """A here-document. Its lines follow the line break at `line_end`, and take up `start` to `end`."""

    body: str
    delimiter: str
    quoted: bool
    line_end: int
    start: int
    end: int


class ParsedText:
    """A script with its tree. `documents` holds its here-documents, by the offset of their `<<`."""

    def __init__(self, text: str, budget: WorkLimit) -> None:
        budget.spend(characters=len(text))
        # Bash drops NUL, and uses the other two as internal markers.
        if re.search("[\0\x01\x7f]", text):
            raise Unreadable
        self.text = text
        plain = _ORDINARY.sub(lambda found: "." * len(found[0]), text)
        plain = _INPUT_OPERATOR.sub(lambda found: "<".ljust(len(found[0])), plain)
        # Only the tree can tell a real `<<` from one in a string or a comment, so guess and then check.
        wrong: set[int] = set()
        while len(wrong) <= _MOST_WRONG_GUESSES:
            self.documents = _guess_documents(text, wrong, budget)
            self.outline = _blanked(plain, self.documents)
            self.root = _parsed(self.outline, budget)
            mistake = next((place for place in self.documents if self._at(place).type != "<"), None)
            if mistake is None:
                return
            wrong.add(mistake)
        raise Unreadable

    def document(self, place: int) -> HereDocument:
        """Take the here-document of this `<<`. The script counts as read only when all of them are taken."""
        if (document := self.documents.pop(place, None)) is None:
            raise Unreadable
        line_end, inside = self._at(document.line_end), _substitution_around(self._at(place))
        if not _HOLDS_LINES.fullmatch(line_end.type) or _substitution_around(line_end) != inside:
            raise Unreadable
        # Inside a substitution bash, unlike dash, also ends the document at a line such as `EOF)`.
        if inside is not None and re.search(rf"^{re.escape(document.delimiter)}.*\)", document.body, re.MULTILINE):
            raise Unreadable
        return document

    def substitution(self, bracket: int) -> "Node | None":
        """The substitution that the `(` at this place opens."""
        token = self._at(bracket)
        node = token.parent
        if node is None or node.type not in _SUBSTITUTIONS or node.has_error or token != node.child(0):
            return None
        return node if token.end_byte == bracket + 1 and self.text[node.end_byte - 1 : node.end_byte] == ")" else None

    def _at(self, place: int) -> "Node":
        return self.root.descendant_for_byte_range(place, place + 1) or self.root


def _parsed(outline: str, budget: WorkLimit) -> "Node":
    from tree_sitter import Parser

    budget.spend(5, len(outline), len(_OPENING.findall(outline)) + _OPENINGS_PER_PIPE * outline.count("|"))
    text = outline.encode() + b"\n"
    # A parser cannot be shared between threads, and costs little to make.
    tree = Parser(_language()).parse(lambda start, _: budget.piece(text, start))
    budget.spend()
    return tree.root_node


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _substitution_around(node: "Node | None") -> "Node | None":
    while node is not None and node.type not in _SUBSTITUTIONS:
        node = node.parent
    return node


def _guess_documents(text: str, wrong: set[int], budget: WorkLimit) -> dict[int, HereDocument]:
    documents: dict[int, HereDocument] = {}
    position = 0
    while (first := _DOCUMENT.search(text, position)) and (line := _LINE_END.search(text, first.end())):
        position = line.end()
        rest = text[first.start() : position]
        if "#" in rest and "\\\n" in rest:  # a backslash does not continue a comment
            continue
        for found in _DOCUMENT.finditer(text, first.start(), line.end()):
            if found.start() not in wrong and (document := _document(found, line.start(), position, budget)):
                documents[found.start()] = document
                position = document.end
    return documents


def _document(operator: re.Match[str], line_end: int, start: int, budget: WorkLimit) -> HereDocument | None:
    text, indent = operator.string, "\t*" if operator[1] else ""
    delimiter = _QUOTING.sub(lambda found: found[1] or found[2] or "", operator[2])
    closing = re.compile(rf"^{indent}{re.escape(delimiter)}$\n?", re.MULTILINE)
    last = closing.search(text, start)
    budget.spend(5, (last.end() if last else len(text)) - start)
    if last is None or "\t" in delimiter:
        return None
    body, quoted = text[start : last.start()], delimiter != operator[2]
    if not quoted and "\\\n" in body:
        # Shells differ on whether a continued line can be the last one, and on whether it loses its tabs.
        joined = closing.search(body.replace("\\\n", "") + ".")
        if joined or body.endswith("\\\n") or f"\\\n{delimiter}\n" in body or (indent and "\\\n\t" in body):
            return None
    if indent:
        body = re.sub(r"(?m)^\t+", "", body)
    return HereDocument(body, delimiter, quoted, line_end, start, last.end())


def _blanked(outline: str, documents: dict[int, HereDocument]) -> str:
    parts, position = [], 0
    for document in documents.values():
        parts += [outline[position : document.start], " " * (document.end - document.start)]
        position = document.end
    return "".join(parts) + outline[position:]
