"""Card, bank account and social security numbers. A pattern finds candidates, and check digits confirm them."""

import functools
import re
from collections.abc import Iterator

CARD_HINT = r'[0-9]{4}(?:(?:[^0-9A-Za-z,:"\\]|\\+[nrtbf])*[0-9]){9}'
IBAN_HINT = "[A-Za-z]{2}[0-9]{2}(?:[ +-]?[A-Za-z0-9]){11}"

# A line may break inside a number, but a dash after the break starts an item of a list.
_GAP = r"(?:[ \t.+_-]{1,3}+|[.+_-]?\s{1,3}+)"
# It looks ahead without consuming, so that digits before a card cannot swallow its first groups.
_CARD = re.compile(
    rf"[2-68](?<![0-9].)(?=[0-9]{{3}}(?:{_GAP}?[0-9]){{9}})(?=([0-9]{{3,22}}+(?:{_GAP}[0-9]{{1,15}}+){{0,4}}))"
)
_ISSUED = re.compile(
    r"4(?:.{12}|.{15}|.{18})|(?:5[1-5]|2[2-7]|8[12]).{14}|3[47].{13}|3(?:0[0-59]|[689].).{11}(?:..)?"
    r"|(?:35|5[0678]|6.).{14,17}"
)
_SINGLE = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes([0, 2, 4, 6, 8, 1, 3, 5, 7, 9]))
_DIGITS = re.compile("[0-9]+")
_IDENTIFIER = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}", re.IGNORECASE)
_FRACTION = re.compile(r"(?<=[0-9]\.)[0-9]{13}")
# A CVV, an expiry date, or both.
_TRAILING = (3, 4, 7)

# It starts at the first check digit, since letters are everywhere.
_IBAN = re.compile(r"[0-9](?<=[A-Za-z]{2}.)(?<![A-Za-z0-9]...)(?=([0-9](?:[ +-]?[A-Za-z0-9]){11,30}))")
_IBAN_PART = re.compile("[A-Za-z0-9]+")

SSN_NAME = r"(?<![a-z])(?:ssn|social[ _-]?security(?:[ _-]?(?:number|no))?)"
SSN_VALUE = "[0-9]{3}[ .-]?[0-9]{2}[ .-]?[0-9]{4}"
_SSN = re.compile(r"[0-9](?<![0-9].)(?<![0-9]-.)[0-9]{2}([ -])[0-9]{2}\1[0-9]{4}(?!-?[0-9])")
_NINE_DIGITS = re.compile("[0-9](?<![0-9].)[0-9]{2}[ .-]?[0-9]{2}[ .-]?[0-9]{4}(?![0-9])")
_SSN_CUE = re.compile(rf"{SSN_NAME}(?: is)?(?:\\*+\W){{0,5}}\Z", re.IGNORECASE)


def is_card(digits: str) -> bool:
    # Luhn's check. A table of figures has a candidate in every cell, and `stdnum.luhn` is several times slower.
    codes = digits.encode()
    total = sum(codes[-1::-2].translate(_SINGLE)) + sum(codes[-2::-2].translate(_DOUBLED))
    return total % 10 == 0 and _ISSUED.fullmatch(digits) is not None


def cards(text: str) -> Iterator[tuple[int, int]]:
    for match in _CARD.finditer(text):
        start = match.start()
        end = max(_card_ends(text, start, match.end(1)), default=None)
        if end is not None and not _FRACTION.match(text, start) and not _in_identifier(text, start, end):
            yield start, end


def _card_ends(text: str, start: int, limit: int) -> Iterator[int]:
    digits = ""
    for group in _DIGITS.finditer(text, start, limit):
        digits += group[0]
        if (13 <= len(digits) <= 19 and is_card(digits)) or (
            len(group[0]) > 6 and _has_trailing_digits(digits, group[0])
        ):
            yield group.end()
        if len(group[0]) < 3 or len(digits) >= 19:
            return


def _has_trailing_digits(digits: str, last_group: str) -> bool:
    return any(len(last_group) >= n + 4 and len(digits) - n in (15, 16) and is_card(digits[:-n]) for n in _TRAILING)


def _in_identifier(text: str, start: int, end: int) -> bool:
    """Digits inside a UUID or a digest pass a check digit by chance."""
    around = _IDENTIFIER.finditer(text, max(start - 36, 0), end + 36)
    return any(found.start() <= start and end <= found.end() for found in around)


def ibans(text: str) -> Iterator[tuple[int, int]]:
    for match in _IBAN.finditer(text):
        start = match.start() - 2
        length, compact = _iban_length(text[start : start + 2].upper()), ""
        for part in _IBAN_PART.finditer(text, start, match.end(1)):
            compact += part[0]
            if len(compact) >= length:
                if len(compact) == length and _is_iban(compact) and not _in_identifier(text, *part.span()):
                    yield start, part.end()
                break


@functools.cache
def _iban_length(country: str) -> int:
    from stdnum import numdb

    layout = numdb.get("iban").info(country)[0][1].get("bban", "")
    return 4 + sum(map(int, _DIGITS.findall(layout))) if layout else 0


def _is_iban(compact: str) -> bool:
    from stdnum import iban

    return iban.is_valid(compact, check_country=False)


def ssns(text: str) -> Iterator[tuple[int, int]]:
    for match in _SSN.finditer(text):
        from stdnum.us import ssn

        if ssn.is_valid(match[0].replace(" ", "-")):
            yield match.span()
    for match in _NINE_DIGITS.finditer(text):
        if _SSN_CUE.search(text, max(match.start() - 50, 0), match.start()):
            yield match.span()
