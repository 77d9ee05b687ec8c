"""A whole pattern: its groups, flags, repeats and boundaries."""

import re
from dataclasses import dataclass, field

from .classes import ClassReader
from .scanner import NotRustSyntax, Scanner, Untranslatable, literal

_NAMED = re.compile(r"\?P?<[^\W\d][\w.\[\]]*>")
_FLAGS = re.compile(r"\?([imsUuxR]*)(?:-([imsUuxR]+))?([:)])")
_COUNT = re.compile(r"\s*([0-9]{1,10})\s*(?:(,)\s*([0-9]{1,10})?\s*)?")
_PLAIN_COUNT = re.compile("(0|[1-9][0-9]*)(,(0|[1-9][0-9]*)?)?")
_BOUNDARY = re.compile(r"\{(?:start|end)(?:-half)?}")
_EDGE_ADVICE = r"Write \b for the edge of a word, and < or > alone for that sign"
NO_WORD_EDGES = f"RE2 cannot tell the start of a word from its end. {_EDGE_ADVICE}"
_CLASS_ADVICE = "List the characters of its class, and escape a plain [, &&, -- or ~~"
# RE2 refuses a count, or a product of nested counts, above this.
_MAX_COUNT = 1000
_MAX_LENGTH = 1_000_000


@dataclass(frozen=True, slots=True)
class _Piece:
    text: str
    # The largest product of nested counts inside it, or 0 for what cannot be repeated, such as `|`.
    count: int = 1
    # Whether a repeat may follow it without a group around it.
    is_atom: bool = True


@dataclass(slots=True)
class _Group:
    opening: str
    outer_flags: frozenset[str]
    pieces: list[_Piece] = field(default_factory=list)


class Translation:
    """Raises `NotRustSyntax` or `Untranslatable`. Only a `thorough` one does work that is not linear in the pattern."""

    def __init__(self, source: str, thorough: bool) -> None:
        self._scanner = Scanner(source)
        self._classes = ClassReader(self._scanner, thorough)
        self._groups = [_Group("", frozenset())]
        self._room = _MAX_LENGTH if thorough else _MAX_LENGTH // 100
        self.ambiguous = ""
        """If RE2 would give a part another meaning, how to write that part instead."""
        self.is_exact = True
        """False if the start or the end of a word had to be written as any boundary, which matches more."""
        while self._scanner.peek():
            self._step()
        if len(self._groups) > 1:
            raise NotRustSyntax
        if self._scanner.problem:
            raise Untranslatable(self._scanner.problem)
        if self._classes.ambiguous:
            self.ambiguous = _CLASS_ADVICE
        self.text = "".join(piece.text for piece in self._groups[0].pieces)

    def _step(self) -> None:
        character = self._scanner.next()
        if character == "(":
            self._open()
        elif character == ")":
            self._close()
        elif character in "*+?{":
            self._repeat(character)
        elif character == "|":
            self._groups[-1].pieces.append(_Piece("|", count=0))
        else:
            self._groups[-1].pieces.append(_Piece(self._atom(character)))

    def _atom(self, character: str) -> str:
        flags = self._scanner.flags
        if character == "[":
            return self._classes.read()
        if character == "\\":
            return self._escape(self._scanner.next_exactly())
        if character in "^$" and {"R", "m"} <= flags:
            self._scanner.problem = r"RE2 has no flag R. Write \r?$ for the end of a line"
        if character == "." and "R" in flags and "s" not in flags:
            return r"[^\r\n]"
        return character if character in ".^$" else literal(character)

    def _escape(self, letter: str) -> str:
        if letter in "pP":
            items, negated = self._scanner.unicode_property(letter)
            return f"[{'^' * negated}{items}]"
        if letter in "<>" or (letter == "b" and self._scanner.match(_BOUNDARY)):
            self.ambiguous, self.is_exact = _EDGE_ADVICE, False
            return r"\b"
        return f"\\{letter}" if letter in "dDsSwWbBAz" else literal(self._scanner.escaped_character(letter))

    def _open(self) -> None:
        scanner = self._scanner
        group = _Group("(?:", scanner.flags)
        if scanner.peek() == "?" and not scanner.match(_NAMED):
            if not (found := scanner.match(_FLAGS)) or found[0] == "?)":
                raise NotRustSyntax
            on, off, ending = found.groups("")
            scanner.flags = scanner.flags.union(on).difference(off)
            on, off = (re.sub("[uxR]", "", letters) for letters in (on, off))
            group.opening = f"(?{on}{'-' * bool(off)}{off}{ending}"
            if ending == ")":
                self._groups[-1].pieces.append(_Piece(group.opening if on or off else "", count=0))
                return
        self._groups.append(group)

    def _close(self) -> None:
        if len(self._groups) == 1:
            raise NotRustSyntax
        group = self._groups.pop()
        self._scanner.flags = group.outer_flags
        count = max([1, *(piece.count for piece in group.pieces)])
        text = "".join(piece.text for piece in group.pieces)
        self._groups[-1].pieces.append(_Piece(f"{group.opening}{text})", count))

    def _repeat(self, sign: str) -> None:
        pieces = self._groups[-1].pieces
        if not pieces or not pieces[-1].count:
            raise NotRustSyntax
        last = pieces.pop()
        atom = last.text if last.is_atom else f"(?:{last.text})"
        if sign == "{":
            pieces.append(self._counted(atom, last))
        else:
            pieces.append(_Piece(atom + sign, last.count, is_atom=False))
        self._scanner.take("?")  # A lazy repeat changes where a match ends, but not whether there is one.

    def _counted(self, atom: str, last: _Piece) -> _Piece:
        written = self._scanner.until("}")
        if not (found := _COUNT.fullmatch(written)):
            raise NotRustSyntax
        if not _PLAIN_COUNT.fullmatch(written):
            self.ambiguous = "Write its count without spaces or leading zeros"
        least = int(found[1])
        most = int(found[3]) if found[3] else None if found[2] else least
        largest = least if most is None else most
        if largest < least:
            raise NotRustSyntax
        if largest * last.count <= _MAX_COUNT:
            text = f"{atom}{{{least},{'' if most is None else most}}}"
            return _Piece(text, max(largest, 1) * last.count, is_atom=False)
        size = _MAX_COUNT // last.count
        self._room -= (2 * largest // size + 2) * (len(atom) + 12)
        if self._room < 0:
            raise Untranslatable("it is too large for RE2. Lower its counts, or use size()")
        return _Piece(_in_parts(atom, least, most, size), size * last.count, is_atom=False)


def _in_parts(atom: str, least: int, most: int | None, size: int) -> str:
    """A repeat, written with no count above `size`."""
    required = f"{atom}{{{size}}}" * (least // size) + f"{atom}{{{least % size}}}"
    if most is None:
        return f"{required}{atom}*"
    # Nested alternatives leave one way to match each length. Optional parts in a row would leave thousands.
    parts, rest = divmod(most - least, size)
    return required + f"(?:{atom}{{0,{size - 1}}}|{atom}{{{size}}}" * parts + f"{atom}{{0,{rest}}}" + ")" * parts
