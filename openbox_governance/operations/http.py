"""What conditions see of HTTP work."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from ..protocol.urls import plain_host, url_of

_ESCAPED_PLAIN = re.compile(r"%(?:[46][1-9a-f]|[57][0-9a]|3[0-9]|2[de]|5f|7e)", re.IGNORECASE)


def http_views(span: Mapping[str, object]) -> list[dict[str, object]]:
    """A path that a server may read in two ways, such as `/public/../admin`, is judged in both."""
    method, url = span.get("http_method"), span.get("http_url")
    known: dict[str, object] = {"method": method.upper()} if isinstance(method, str) and method else {}
    if not isinstance(url, str):
        return [known]
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return [known]
    # Parsers disagree about the host of a URL with a backslash before its path.
    if "\\" in parts.netloc or not (host := plain_host(parts.hostname or "")):
        return [known]
    sent, query = parts.path or "/", f"?{parts.query}" if parts.query else ""
    return [
        known | {"url": url_of(parts.scheme, host, port, path + query), "host": host, "path": path}
        for path in dict.fromkeys((sent, _resolved(sent)))
    ]


def _resolved(path: str) -> str:
    segments = _ESCAPED_PLAIN.sub(lambda escape: unquote(escape[0]), path).split("/")
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment not in ("", "."):
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in ("", ".", "..") else kept)
