"""IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

HINT = r"[0-9]\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]|:[0-9A-Fa-f]{0,4}:"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_IPV4 = re.compile(rf"(?<![0-9A-Za-z])(?<![0-9]\.){_OCTET}(?:\.{_OCTET}){{3}}(?!\.?[0-9])")
_VERSION_BEFORE = re.compile(r"(?:(?i:version|release|build)_{0,2}[\s\"':=]{1,5}|[a-z]==|(?<![\w/.])[A-Z][A-Za-z]+/)\Z")
_IPV6 = re.compile(r"(?<![0-9A-Za-z])(?:[0-9A-Fa-f]{1,4}+|(?=::f))(?::[0-9A-Fa-f]{0,4}+){2,7}(?:(?:\.[0-9]{1,3}){3})?")
_LONG_GROUP = re.compile("(?=[A-Fa-f]{0,3}[0-9])[0-9A-Fa-f]{4}|ffff:")
# The patterns above are slow to search with, so they are tried only around what these find.
_DOTTED = re.compile(r"\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9][0-9.]*")
_COLONS = re.compile(r":[0-9A-Fa-f]{0,4}:[0-9A-Fa-f:.]*")


def ips(text: str) -> Iterator[tuple[int, int]]:
    for match in _around(_DOTTED, _IPV4, text):
        if not _VERSION_BEFORE.search(text, max(match.start() - 24, 0), match.start()):
            yield match.span()
    for match in _around(_COLONS, _IPV6, text):
        address = match[0] if match[0].endswith("::") else match[0].rstrip(":")
        # Without a long group it is a time, a slice or a name in C++.
        if _LONG_GROUP.search(address) and _is_ipv6(address):
            yield match.start(), match.start() + len(address)


def _around(anchor: re.Pattern[str], pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    for found in anchor.finditer(text):
        yield from pattern.finditer(text, max(found.start() - 4, 0), found.end())


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
