"""URLs: checking a configured one, and the form that is judged and recorded, with one spelling and no credentials."""

import contextlib
import ipaddress
import re
import socket
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    import httpx

DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}

# The second form is a password with a bare "/", "?" or "#" in it, which a port and a path are not.
_USERINFO = re.compile(r'(?<=://)(?:[^\s/?#"]*|[^\s/:@\["]*:(?!\d+[/?#"])[^\s@"]{0,256})@')
_CREDENTIAL = re.compile(
    r"""(?<=[?&;#])(
        (?: [\w.%\[-]{0,40}
            (?:token|secret|passw(?:or)?d|passphrase|signature|credentials?|authorization|assertion|session_?id
              |(?:api|access|secret|private|subscription|auth|app)[_-]?key(?:_?id)?)
          | key|sig|auth|pwd|pass|jwt
        )(?:\]|%5D)?=
    )[^\s&#"'<>]+""",
    re.IGNORECASE | re.VERBOSE,
)


def without_credentials(text: str) -> str:
    """Drop the userinfo of each URL in the text, and mask the parameters that are plainly credentials."""
    return _CREDENTIAL.sub(r"\1REDACTED", _USERINFO.sub("", text))


def plain_host(host: str) -> str:
    """Lower case, in IDNA, with no trailing dot or brackets. An address gets its usual spelling."""
    host = host.rpartition("@")[2].strip("[]")
    if not host.isascii():
        with contextlib.suppress(UnicodeError):
            host = host.encode("idna").decode()
    host = host.lower().rstrip(".")
    with contextlib.suppress(ValueError, OSError):
        if ":" in host:
            address = ipaddress.IPv6Address(host.partition("%")[0])
            return str(address.ipv4_mapped or address)
        if re.fullmatch(r"\d[\da-fx.]*", host):
            return socket.inet_ntoa(socket.inet_aton(host))  # the resolver also takes 127.1 and 0x7f000001
    # No character of a malformed host may end it early when the URL is read back.
    return quote(host, safe="%", errors="replace")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def web_address(text: str) -> "httpx.URL | None":
    """The URL, if it is http or https and has a usable host and port."""
    import httpx

    try:
        url = httpx.URL(text)
        has_host = url.host and re.fullmatch(r"[\w.:-]+", url.raw_host.decode())
    except (httpx.InvalidURL, ValueError):
        return None
    return url if has_host and url.scheme in ("http", "https") and 0 <= (url.port or 0) < 2**16 else None


def url_of(scheme: str, host: str, port: int | None, target: str) -> str:
    """`host` comes from `plain_host`, and `target` is the path with its query."""
    authority = f"[{host}]" if ":" in host else host
    if port is not None and port != DEFAULT_PORTS.get(scheme):
        authority += f":{port}"
    return f"{scheme}://{authority}" + without_credentials(target if target.startswith("/") else f"/{target}")
