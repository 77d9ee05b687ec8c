"""Email and IP addresses."""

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
