"""Phone numbers. They have no check digit, so bare digits count only where something calls them a phone number."""

import re
from collections.abc import Iterator

NAME = r"(?:phone|(?<![a-z])(?:tel|mobile|cell|fax))(?:[ _-]?(?:number|no))?"
VALUE = r"(?![0-9]{4}-[0-9]{2}-[0-9]{2})\+?\(?[0-9](?:[ ().-]{0,2}[0-9]){6,14}"
_NAMED = re.compile(rf"{NAME}(?: is)?[\s\"':=#.]{{1,5}}({VALUE})(?![0-9])", re.IGNORECASE)
_NAMES = ("phone", "tel", "mobile", "cell", "fax")
_INTERNATIONAL = re.compile(r"\+(?<![0-9A-Za-z].)[1-9](?:[ ()./-]{0,3}[0-9]){7,15}[0-9]{0,4}")
_NORTH_AMERICAN = re.compile(
    r"(?=[0-9(])(?<![0-9A-Za-z])(?<![0-9A-Za-z][.-])(?:1[ .-]?)?"
    r"(?:\([2-9][0-9]{2}\) ?[0-9]{3}[ .-]?|[2-9][0-9]{2}([ .-])[0-9]{3}\1)[0-9]{4}(?![.-]?[0-9])"
)
_DIGITS = re.compile("[0-9]+")


def phones(text: str) -> Iterator[tuple[int, int]]:
    for match in _INTERNATIONAL.finditer(text):
        if (length := _number_length(match[0])) is not None:
            yield match.start(), match.start() + length
    yield from (match.span() for match in _NORTH_AMERICAN.finditer(text))
    lower = text.lower()
    if any(name in lower for name in _NAMES):
        yield from (match.span(1) for match in _NAMED.finditer(text))


def _number_length(candidate: str) -> int | None:
    """Other digits may follow a number, so the longest start that its country could have issued is taken."""
    import phonenumbers

    if candidate.count(".") == 1 and candidate[1:].replace(".", "").isdigit() and not candidate.startswith("+1."):
        return None  # a signed decimal
    for end in reversed([group.end() for group in _DIGITS.finditer(candidate)]):
        digits = "".join(_DIGITS.findall(candidate, 0, end))
        if len(digits) < 8:
            break
        try:
            number = phonenumbers.parse(f"+{digits}")
        except phonenumbers.NumberParseException:
            break
        if phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE:
            return end
    return None
