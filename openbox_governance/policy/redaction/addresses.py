"""Email addresses, IP addresses and phone numbers."""

import ipaddress
import re
from collections.abc import Iterator

# The search starts at the "@" and reads backwards, so text without one costs nothing.
_DOMAIN = re.compile(r"@(?![0-9]x\.(?:png|jpe?g|gif|webp))(?:[\w-]{1,63}+\.){1,10}(?:xn--[a-z0-9-]++|[^\W\d_]{2,24}+)")
_MAILBOX_REVERSED = re.compile(r"[\w.%+'-]*[\w+]")
_LONGEST_MAILBOX = 256

_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_IPV4 = re.compile(rf"(?=[0-9]{{1,3}}\.)(?<![0-9A-Za-z])(?<![0-9]\.){_OCTET}(?:\.{_OCTET}){{3}}(?!\.?[0-9])")
_VERSION_BEFORE = re.compile(r"(?:(?i:version|release|build)[\s\"':=]{1,4}|[a-z]==|(?<![\w/.])[A-Z][A-Za-z]+/)\Z")
_IPV6 = re.compile(r"(?<![0-9A-Za-z])(?:[0-9A-Fa-f]{1,4}+|(?=::f))(?::[0-9A-Fa-f]{0,4}+){2,7}(?:(?:\.[0-9]{1,3}){3})?")
_LONG_GROUP = re.compile("(?=[A-Fa-f]{0,3}[0-9])[0-9A-Fa-f]{4}|ffff:")

# A phone number has no check digit, so bare digits count only where a word or a key calls them one.
PHONE_NAME = r"(?:phone|(?<![a-z])(?:tel|mobile|cell|fax))(?:[ _-]?(?:number|no))?"
PHONE_VALUE = r"(?![0-9]{4}-[0-9]{2}-[0-9]{2})\+?\(?[0-9](?:[ ().-]{0,2}[0-9]){6,14}"
_NAMED_PHONE = re.compile(rf"{PHONE_NAME}(?: is)?[\s\"':=#.]{{1,5}}({PHONE_VALUE})(?![0-9])", re.IGNORECASE)
_PHONE_WORDS = ("phone", "tel", "mobile", "cell", "fax")
_INTERNATIONAL = re.compile(r"\+(?<![0-9A-Za-z].)[1-9](?:[ ()./-]{0,3}[0-9]){7,15}[0-9]{0,4}")
_NORTH_AMERICAN = re.compile(
    r"(?=[0-9(])(?<![0-9A-Za-z])(?<![0-9A-Za-z][.-])(?:1[ .-]?)?"
    r"(?:\([2-9][0-9]{2}\) ?[0-9]{3}[ .-]?|[2-9][0-9]{2}([ .-])[0-9]{3}\1)[0-9]{4}(?![.-]?[0-9])"
)
_DIGITS = re.compile("[0-9]+")


def emails(text: str) -> Iterator[tuple[int, int]]:
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        if mailbox := _MAILBOX_REVERSED.match(text[max(at - _LONGEST_MAILBOX, 0) : at][::-1]):
            yield at - mailbox.end(), domain.end()


def ips(text: str) -> Iterator[tuple[int, int]]:
    for match in _IPV4.finditer(text):
        if not _VERSION_BEFORE.search(text, max(match.start() - 24, 0), match.start()):
            yield match.span()
    if text.count(":") < 2:
        return
    for match in _IPV6.finditer(text):
        address = match[0] if match[0].endswith("::") else match[0].rstrip(":")
        # Without a long group it is a time, a slice or a name in C++.
        if _LONG_GROUP.search(address) and _is_ipv6(address):
            yield match.start(), match.start() + len(address)


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True


def phones(text: str) -> Iterator[tuple[int, int]]:
    for match in _INTERNATIONAL.finditer(text):
        if (length := _number_length(match[0])) is not None:
            yield match.start(), match.start() + length
    yield from (match.span() for match in _NORTH_AMERICAN.finditer(text))
    lower = text.lower()
    if any(name in lower for name in _PHONE_WORDS):
        yield from (match.span(1) for match in _NAMED_PHONE.finditer(text))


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
