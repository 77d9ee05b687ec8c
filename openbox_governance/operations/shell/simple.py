"""The words and redirections of a simple command, and the words at the head of a compound one."""

import re

from .commands import ANY_WORD, Command, Redirect, Unreadable, Word
from .grammar import ParsedText
from .words import ParseContext, Words

RESERVED = frozenset(
    {"!", "{", "}", "[[", "]]", "if", "then", "elif", "else", "fi", "case", "in", "esac", "for", "select"}
    | {"while", "until", "do", "done", "function", "coproc"}
)
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)

_BLANKS = re.compile(r"(?:[ \t]|\\\n)++")
_SPACE = re.compile(r"(?:[ \t\n]|\\\n)++")
_END = re.compile(r"[\n;|()#]|&(?!>)|\Z")
_REDIRECT = re.compile(r"([0-9]*)(<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())|&>>?")
_TEST_OPERATOR = re.compile(r"&&|[|()]|[<>](?!\()")
_NUMERIC_TESTS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_FUNCTION = re.compile(r"function[ \t]+([\w.:-]+)(?:[ \t]*\([ \t]*\)|(?=\s))|([\w.:-]+)[ \t]*\([ \t]*\)", re.ASCII)
_FOR = re.compile(r"for[ \t]+(\w+)(?:[ \t]+(in))?(?=[ \t\n;])", re.ASCII)
_COUNTING_FOR = re.compile(r"for[ \t]*(?=\(\()")
_CASE, _IN = re.compile(r"case[ \t]+"), re.compile(r"[ \t\n]+in(?=[ \t\n])")
_OPEN, _CLOSE, _BAR = re.compile(r"\("), re.compile(r"\)"), re.compile(r"\|")


class SimpleCommands:
    """Each method fills in `command` from the text at `start`, and returns where it stopped."""

    def __init__(self, source: ParsedText, context: ParseContext) -> None:
        self._source, self._context = source, context

    def read(self, command: Command, start: int, *, only_redirects: bool = False) -> int:
        words, end = self._words(command, start), start
        while True:
            words.take(_BLANKS)
            if _END.match(words.text, words.position):
                return end
            if operator := words.take(_REDIRECT):
                self._redirect(command, words, operator)
            elif only_redirects:
                return end
            else:
                self._word(command, words)
            end = words.position

    def test(self, command: Command, start: int) -> int:
        """`[[ … ]]`."""
        words = self._words(command, start)
        while not command.words or command.words[-1].source != "]]":
            words.take(_BLANKS)
            if operator := words.take(_TEST_OPERATOR):
                self._need_bash()
                command.words.append(Word.of(operator[0]))
            else:
                command.words.append(self._plain_word(words))
        if command.words[0].source != "[[":
            raise Unreadable
        for before, word, after in zip(command.words, command.words[1:], command.words[2:], strict=False):
            if word.text in _NUMERIC_TESTS:
                command.arithmetic += [before.source.replace('"', ""), after.source.replace('"', "")]
        return words.position

    def arithmetic(self, command: Command, start: int) -> int:
        self._need_bash()
        words = self._words(command, start + 2)
        words.arithmetic()
        return words.position

    def for_head(self, command: Command, start: int) -> int:
        words = self._words(command, start)
        if words.take(_COUNTING_FOR):
            return self.arithmetic(command, words.position)
        if (head := words.take(_FOR)) is None:
            raise Unreadable
        values = []
        while head[2] and words.take(_BLANKS) and not _END.match(words.text, words.position):
            values.append(words.word())
        counts = values and all(re.fullmatch(r"\d+|\{\d+\.\.\d+\}", value.source) for value in values)
        command.counts_over = (head[1], values) if values else None
        command.assignments.append(Word.of(f"{head[1]}=0") if counts else Word(None, f"{head[1]}="))
        return words.position

    def case_head(self, command: Command, start: int) -> int:
        words = self._words(command, start)
        if not (words.take(_CASE) and self._plain_word(words) and words.take(_IN)):
            raise Unreadable
        return words.position

    def patterns(self, command: Command, start: int) -> int:
        words = self._words(command, start)
        words.take(_OPEN)
        while True:
            words.take(_BLANKS)
            if self._plain_word(words).source == "esac":
                raise Unreadable
            words.take(_BLANKS)
            if words.take(_CLOSE):
                return words.position
            if not words.take(_BAR):
                raise Unreadable

    def function_head(self, start: int) -> tuple[str, int]:
        if (head := _FUNCTION.match(self._source.text, start)) is None:
            raise Unreadable
        if head[1]:
            self._need_bash()
        return head[1] or head[2], head.end()

    def _words(self, command: Command, start: int) -> Words:
        return Words(self._source.text, start, command, self._context)

    def _need_bash(self) -> None:
        """Refuse bash's own syntax in another shell: `sh` may be dash, which reads it as different commands."""
        if not self._context.is_bash:
            raise Unreadable

    def _plain_word(self, words: Words) -> Word:
        if words.text.startswith("#", words.position):
            raise Unreadable
        return words.word()

    def _word(self, command: Command, words: Words) -> None:
        word = words.word()
        joined = word.source.replace("\\\n", "")
        if _REDIRECT.match(words.text, words.position) and re.fullmatch(r"\d+|\{.*\}", joined):
            raise Unreadable
        if any(redirect.operator.startswith("&") for redirect in command.redirects):
            self._need_bash()
        if assignment := ASSIGNMENT.match(joined):
            if joined == assignment[0] and words.take(_OPEN):
                self._array(words)
                word = Word(None, joined)
            if not command.words:
                if "+" in assignment[0]:
                    self._need_bash()
                command.assignments.append(word)
                return
        elif not command.words and (joined in RESERVED or re.match(r"\w+\[", joined)):
            raise Unreadable
        command.words.append(word)

    def _array(self, words: Words) -> None:
        while True:
            words.take(_SPACE)
            if words.take(_CLOSE):
                break
            if self._plain_word(words).source.startswith(("[", "\\\n")):
                raise Unreadable
        if not re.match(r"[ \t\n;&|)]|\Z", words.text[words.position : words.position + 1]):
            raise Unreadable

    def _redirect(self, command: Command, words: Words, found: re.Match[str]) -> None:
        number, operator = found[1] or "", found[2] or found[0]
        if len(number) > 1:
            self._need_bash()
        if len(number) > 4 or words.text.startswith("\\\n", words.position):
            raise Unreadable
        words.take(_BLANKS)
        target = self._plain_word(words)
        # Bash reads `>&-a` as `>&-` and a word, and expands the name after `>&` twice.
        if operator in ("<&", ">&") and not re.fullmatch(r"-|[\w./][\w./-]*", target.source):
            raise Unreadable
        if operator == "<<<":
            target = ANY_WORD if target.text is None else Word.of(target.text + "\n")
        elif operator.startswith("<<"):
            document = self._source.document(found.start(2))
            body = Words(document.body, 0, command, self._context)
            target = Word.of(document.body) if document.quoted else body.document()
        command.redirects.append(Redirect(int(number or not operator.startswith("<")), operator, target))
