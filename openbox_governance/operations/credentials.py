"""Takes URL passwords and the values of `Authorization` and `Cookie` headers out of a program's arguments.

An argument may be a script, with more scripts quoted inside it. So it is split into words much as a shell would, and
only plain characters are taken out. This reading is rough, and the caller checks the result with the real parser.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

_NAME = re.compile(r"(?:proxy-)?authorization:|cookie:", re.IGNORECASE)
_HEADER = re.compile(rf"(?:-[a-z#\d]*H|[\w.-]+=)?(?:{_NAME.pattern})", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*(:[^\s/;&|$`'\"()<>]+)@")
_DEEPEST = 8
_MOST_CHECKED = 16
_MOST_UNCLOSED = 8

_EXPANSION = r"(?P<kept>\$\{[^{}`(]*\}|\$[A-Za-z_]\w*|\$[\d@*#?$!-]|\\\n)|(?P<open>\$\(|`)"
_TOKENS = {
    "": re.compile(
        rf"""{_EXPANSION}|(?P<quote>\$?'|")|\\(?P<escaped>.)|(?P<pattern>[][*?{{}},~])"""
        r"""|(?P<end>(?<!<)<<-?[ \t]*\\?['"]?(?P<delimiter>[\w.-]+)['"]?|[ \t\n;&|<>()])"""
        r"""|(?P<plain>[\w:=/.+%@-]+|.)""",
        re.DOTALL,
    ),
    '"': re.compile(rf"""{_EXPANSION}|(?P<quote>")|\\(?P<escaped>[$`"\\])|(?P<plain>[^$`"\\]+|.)""", re.DOTALL),
    "'": re.compile(r"(?P<quote>')|(?P<plain>[^']+)"),
    "$'": re.compile(r"(?P<quote>')|\\(?P<escaped>.)|(?P<plain>[^'\\]+|.)", re.DOTALL),
}
_COMMENT = re.compile(r"(?<![^\s;&|(])#.*")

Offsets = tuple[int, int]


@dataclass(slots=True)
class _Word:
    """A word without its quotes. `spans` says, for each character, which part of the argument it came from."""

    characters: list[str] = field(default_factory=list)
    spans: list[Offsets] = field(default_factory=list)

    def add(self, characters: str, spans: Iterable[Offsets]) -> None:
        self.characters += characters
        self.spans += spans


def without_credentials(args: list[str], is_same_work: Callable[[list[str]], bool]) -> tuple[list[str], bool]:
    """The arguments to send, and whether they still stand for the same work.

    What only looks like a credential, and is really a command or a redirection, is left in.
    """
    found = [(index, spans) for index, text in enumerate(args) for spans in _credentials(text) if spans]
    if not found or is_same_work(_without(args, found)):
        return _without(args, found), True
    if len(found) > _MOST_CHECKED:
        return _without(args, found), False
    taken: list[tuple[int, list[Offsets]]] = []
    for credential in found:
        if is_same_work(_without(args, [*taken, credential])):
            taken.append(credential)
    return _without(args, taken), True


def _without(args: list[str], credentials: list[tuple[int, list[Offsets]]]) -> list[str]:
    gone: dict[int, set[int]] = {}
    for index, spans in credentials:
        gone.setdefault(index, set()).update(place for span in spans for place in range(*span))
    return [
        "".join(char for place, char in enumerate(text) if place not in gone[index]) if index in gone else text
        for index, text in enumerate(args)
    ]


def _credentials(argument: str) -> Iterator[list[Offsets]]:
    yield from ([found.span(1)] for found in _URL_PASSWORD.finditer(argument))
    if _NAME.search(argument):
        yield from _header_values(_Word(list(argument), [(at, at + 1) for at in range(len(argument))]), 0)


def _header_values(word: _Word, depth: int) -> Iterator[list[Offsets]]:
    text = "".join(word.characters)
    if header := _HEADER.match(text):
        yield word.spans[header.end() : len(text.partition("\n")[0])]
    # It may be a script even if it starts as a header does, as `H=Cookie:a; curl …` does.
    if depth < _DEEPEST and _NAME.search(text, header.end() if header else 0):
        for inner in _words(text, word.spans):
            if inner.spans != word.spans:
                yield from _header_values(inner, depth + 1)


def _words(text: str, spans: list[Offsets]) -> Iterator[_Word]:
    """The words of a script, with those of its substitutions. A here-document counts as one word."""
    word, quote, position, unclosed = _Word(), "", 0, 0
    around: list[tuple[_Word, str, str]] = []
    delimiters: list[str] = []
    while token := _TOKENS[quote].match(text, position):
        if not quote and (comment := _COMMENT.match(text, position)):
            position = comment.end()
            yield _Word(list(comment[0][1:]), spans[comment.start() + 1 : position])
            continue
        kind, (start, position) = token.lastgroup, token.span()
        if not quote and around and token[0] == around[-1][2]:
            yield word
            word, quote, _ = around.pop()
        elif kind == "open" or (kind == "end" and token[0] == "("):
            around.append((word, quote, "`" if token[0] == "`" else ")"))
            word, quote = _Word(), ""
        elif kind == "plain":
            word.add(token[0], spans[start:position])
        elif kind == "escaped":
            word.add(token[kind], [(spans[start][0], spans[position - 1][1])])
        elif kind == "pattern":
            word.add(token[0], [(spans[start][0], spans[start][0])])
        elif kind == "quote":
            quote = "" if quote else token[0]
        elif kind == "end":
            yield word
            word = _Word()
            delimiters += filter(None, [token["delimiter"]])
            while token[0] == "\n" and delimiters and unclosed < _MOST_UNCLOSED:
                last = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}$", re.MULTILINE).search(text, position)
                if last is None:
                    unclosed += 1  # it may be a shift, as in `$((1<<2))`
                else:
                    yield _Word(list(text[position : last.start()]), spans[position : last.start()])
                    position = last.end()
    yield from (word, *(outer for outer, _, _ in around))
