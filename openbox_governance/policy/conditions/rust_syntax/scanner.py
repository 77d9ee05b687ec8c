"""Step through a pattern, and read its escapes."""

import re

_BLANK = re.compile(r"(?:[^\S\x1c-\x1f]|#[^\n]*)*")
_HEX = re.compile("[0-9a-fA-F]+")
_HEX_WIDTHS = {"x": 2, "u": 4, "U": 8}
_CONTROLS = dict(zip("aftnrv", "\a\f\t\n\r\v", strict=True))

# Unicode's long names for the general categories, and the commonest short names of scripts, by RE2's names.
_OTHER_NAMES = """
    L letter, Lu uppercaseletter, Ll lowercaseletter, Lt titlecaseletter, Lm modifierletter, Lo otherletter,
    M mark combiningmark, Mn nonspacingmark, Mc spacingmark, Me enclosingmark, N number, Nd decimalnumber digit,
    Nl letternumber, No othernumber, P punctuation punct, Pc connectorpunctuation, Pd dashpunctuation,
    Ps openpunctuation, Pe closepunctuation, Pi initialpunctuation, Pf finalpunctuation, Po otherpunctuation,
    S symbol, Sm mathsymbol, Sc currencysymbol, Sk modifiersymbol, So othersymbol, Z separator, Zs spaceseparator,
    Zl lineseparator, Zp paragraphseparator, Cc control cntrl, Cf format, Co privateuse, Latin latn, Greek grek,
    Cyrillic cyrl, Han hani, Hiragana hira, Katakana kana, Hangul hang, Arabic arab, Hebrew hebr, Devanagari deva,
    Armenian armn, Georgian geor, Bengali beng, Tamil taml, Common zyyy, Inherited zinh
"""
_RE2_NAMES = {other: name for name, *others in map(str.split, _OTHER_NAMES.split(",")) for other in others}
# The properties that RE2 lacks, yet a short class can spell out.
_SPELT_OUT = {
    "ascii": r"\x00-\x7f",
    **dict.fromkeys(("whitespace", "wspace", "space"), r"\t-\r\x85\p{Z}"),
    **dict.fromkeys(("casedletter", "lc"), r"\p{Lu}\p{Ll}\p{Lt}"),
    **dict.fromkeys(("asciihexdigit", "ahex"), "0-9A-Fa-f"),
    "assigned": r"\pL\pM\pN\pP\pS\pZ\pC",
}


class NotRustSyntax(Exception):
    """The crate would refuse this pattern, so it is RE2's to read or to refuse."""


class Untranslatable(Exception):
    """RE2 cannot express the pattern. The message says why, and what to write instead."""


class Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self.at = 0
        self.flags: frozenset[str] = frozenset()
        self.problem = ""
        """Why RE2 cannot express the pattern. Reading goes on, since the rest may yet prove to be malformed."""

    def peek(self, length: int = 1) -> str:
        """What comes next, past the spaces and comments that the `x` flag allows."""
        if "x" in self.flags and (blank := _BLANK.match(self._text, self.at)):
            self.at = blank.end()
        return self._text[self.at : self.at + length]

    def take(self, wanted: str) -> bool:
        found = self.peek(len(wanted)) == wanted
        self.at += len(wanted) * found
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if found := pattern.match(self._text, self.at):
            self.at = found.end()
        return found

    def next(self) -> str:
        self.peek()
        return self.next_exactly()

    def next_exactly(self) -> str:
        """The next character, even if it is a space under the `x` flag."""
        if self.at == len(self._text):
            raise NotRustSyntax
        self.at += 1
        return self._text[self.at - 1]

    def until(self, closer: str) -> str:
        return "".join(iter(self.next, closer))

    def escaped_character(self, letter: str) -> str:
        """The character that a backslash and this letter begin."""
        if letter in _HEX_WIDTHS:
            digits = self.until("}") if self.take("{") else "".join(self.next() for _ in range(_HEX_WIDTHS[letter]))
            if not _HEX.fullmatch(digits) or (code := int(digits, 16)) > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
                raise NotRustSyntax
            return chr(code)
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if letter.isalnum() or not letter.isascii() or letter in "<>":
            raise NotRustSyntax
        return letter

    def unicode_property(self, letter: str) -> tuple[str, bool]:
        """After `\\p` or `\\P`: the items of a class for RE2, and whether that class is to be negated."""
        written = self.until("}") if self.take("{") else self.next()
        if not re.fullmatch(r"[\w !=:.-]+", written):
            raise NotRustSyntax
        *kind, name = re.split("!=|[=:]", written, maxsplit=1)
        negated = (letter == "P") != ("!=" in written)
        if not kind or _loose(kind[0]) in ("sc", "script", "gc", "generalcategory"):
            if _loose(name) in _SPELT_OUT:
                return _SPELT_OUT[_loose(name)], negated
            titled = re.sub("[ -]", "_", name.strip()).title()
            for known in (name, _RE2_NAMES.get(_loose(name)), titled, _loose(name).title()):
                if known and _is_re2_property(known):
                    return rf"\p{{{known}}}", negated
        self.problem = rf"RE2 has no \p{{{written[:40]}}}. Name a script or a category, as in \p{{Greek}} or \p{{Lu}}"
        return r"\pL", negated


def literal(character: str) -> str:
    """A character in a form that RE2 reads as itself, in a class or outside one."""
    return character if character.isascii() and character.isalnum() else rf"\x{{{ord(character):x}}}"


def _loose(name: str) -> str:
    return re.sub("[ _-]", "", name.lower()).removeprefix("is")


def _is_re2_property(name: str) -> bool:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(rf"\p{{{name}}}", options)  # type: ignore[no-untyped-call]
    except re2.error:
        return False
    return True
