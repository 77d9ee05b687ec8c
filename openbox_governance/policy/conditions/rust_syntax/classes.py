"""Character classes. The crate's can nest, and have the operators `&&`, `--` and `~~`, which RE2's lack."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, reduce

from .scanner import NotRustSyntax, Scanner, Untranslatable, literal

_POSIX = re.compile(r"\[:\^?(?:alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit):]")
# A set of characters is an integer, with a bit for each code point.
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "&&": operator.and_,
    "--": lambda left, right: left & ~right,
    "~~": operator.xor,
}
_EVERY = ((1 << 0x110000) - 1) ^ ((1 << 0xE000) - (1 << 0xD800))
_MAX_DEPTH = 32


@dataclass
class _Union:
    """Items that stand side by side: those that RE2 can read, and the sets that had to be worked out."""

    items: list[str] = field(default_factory=list)
    sets: list[int] = field(default_factory=list)


class ClassReader:
    def __init__(self, scanner: Scanner, thorough: bool) -> None:
        self._scanner = scanner
        self._thorough = thorough
        self.ambiguous = False
        """Whether it met something that RE2 would take for plain characters or a range."""

    def read(self) -> str:
        """The class whose `[` has just been taken, for RE2."""
        negated, union = self._class(0)
        if not union.sets:
            return f"[{'^' * negated}{''.join(union.items)}]"
        found = self._set(union) ^ (_EVERY if negated else 0)
        if not found:
            return r"[^\x00-\x{10ffff}]"
        runs = re.finditer("1+", f"{found:b}"[::-1])
        return "[" + "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs) + "]"

    def _class(self, depth: int) -> tuple[bool, _Union]:
        if depth > _MAX_DEPTH:
            raise Untranslatable("its classes are nested too deeply. Write them as one")
        scanner, union = self._scanner, _Union()
        negated = scanner.take("^")
        while scanner.take("-"):
            union.items.append(literal("-"))
        self.ambiguous |= len(union.items) > 1 or (scanner.peek(2) == "]-" and not union.items)
        if not union.items and scanner.take("]"):
            union.items.append(literal("]"))
        self._fill(union, depth)
        while not scanner.take("]"):
            self.ambiguous = True
            combine, right = _OPERATORS[scanner.next() + scanner.next()], _Union()
            self._fill(right, depth)
            union = _Union(sets=[combine(self._set(union), self._set(right))])
        return negated, union

    def _fill(self, union: _Union, depth: int) -> None:
        """Add items, up to an operator or the end of the class."""
        scanner = self._scanner
        while scanner.peek() != "]" and scanner.peek(2) not in _OPERATORS:
            if posix := scanner.match(_POSIX):
                union.items.append(posix[0])
            elif scanner.take("["):
                self.ambiguous = True
                self._add(union, *self._class(depth + 1))
            elif scanner.peek(2) in (r"\p", r"\P"):
                items, negated = scanner.unicode_property((scanner.next() + scanner.next())[1])
                if negated and re.fullmatch(r"\\p\{\w+}", items):
                    items, negated = items.replace(r"\p", r"\P"), False
                self._add(union, negated, _Union([items]))
                self._refuse_range()
            elif re.fullmatch(r"\\[dDsSwW]", scanner.peek(2)):
                union.items.append(scanner.next() + scanner.next())
                self._refuse_range()
            else:
                union.items.append(self._range())

    def _add(self, union: _Union, negated: bool, inner: _Union) -> None:
        if negated:
            union.sets.append(self._set(inner) ^ _EVERY)
        else:
            union.items += inner.items
            union.sets += inner.sets

    def _range(self) -> str:
        first = self._character()
        if not self._takes_dash():
            return literal(first)
        if (last := self._character()) < first:
            raise NotRustSyntax
        return f"{literal(first)}-{literal(last)}"

    def _refuse_range(self) -> None:
        if self._takes_dash():
            raise NotRustSyntax

    def _takes_dash(self) -> bool:
        """Take the dash of a range, but not one that ends the class or starts an operator."""
        scanner, start = self._scanner, self._scanner.at
        if scanner.take("-") and scanner.peek() not in ("]", "-"):
            return True
        scanner.at = start
        return False

    def _character(self) -> str:
        character = self._scanner.next()
        return self._scanner.escaped_character(self._scanner.next_exactly()) if character == "\\" else character

    def _set(self, union: _Union) -> int:
        if not self._thorough:
            raise Untranslatable("only a pattern that stands in the policy can work on sets")
        ignore_case = "(?i)" if "i" in self._scanner.flags else ""
        own = _members(f"{ignore_case}[{''.join(union.items)}]+") if union.items else 0
        return reduce(operator.or_, union.sets, own)


@lru_cache(maxsize=32)
def _members(pattern: str) -> int:
    """The characters of a class. RE2 is asked, so that its tables and its rules for letter case are the ones used."""
    import re2

    options = re2.Options()
    options.log_errors = False
    found = 0
    for run in re2.finditer(pattern.encode(), _every_character(), options):  # type: ignore[no-untyped-call]
        text = run.group().decode()
        found |= (2 << ord(text[-1])) - (1 << ord(text[0]))
    return found & _EVERY


@lru_cache(maxsize=1)
def _every_character() -> bytes:
    planes = (range(start, start + 0x10000) for start in range(0, 0x110000, 0x10000))
    return b"".join("".join(map(chr, plane)).encode(errors="ignore") for plane in planes)
