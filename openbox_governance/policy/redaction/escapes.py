"""The forms in which a tool may repeat a value that it was given."""

import contextlib
import html
import json
import re
from urllib.parse import quote, quote_plus, unquote

_IS_SIMPLE = re.compile(r"[\w.@-]*", re.ASCII).fullmatch
_IS_SAME_IN_STRINGS = re.compile(r"[ !#-&(-\[\]-~]*").fullmatch
# A shell, in its two usual ways, SQL and CSV
_QUOTES = (("'", "'\"'\"'"), ("'", "'\\''"), ("'", "''"), ('"', '""'))
# PHP's and Go's JSON
_MORE_IN_JSON = ({ord("/"): "\\/"}, {ord(char): f"\\u{ord(char):04x}" for char in "<>&"})


def unescaped(value: str) -> set[str]:
    """A value may have been found in its escaped form, which a tool then reads and repeats."""
    if _IS_SIMPLE(value):
        return {value}
    forms = {value, unquote(value), html.unescape(value), value.replace("''", "'")}
    if "\\" in value:
        with contextlib.suppress(ValueError):
            forms.add(json.loads(f'"{value}"'))
    return forms


def escaped(value: str) -> set[str]:
    """As it is written in JSON, Python, a URL, a form, HTML, a command, SQL and CSV, and each of those in a string."""
    if _IS_SIMPLE(value):
        return {value, value.replace("@", "%40")}
    data, in_json, in_html = value.encode(errors="replace"), json.dumps(value)[1:-1], html.escape(value)
    forms = {quote(data), quote_plus(data), quote(data, safe=""), quote(data, safe="!#$%&'()*+,/:;=?@[]")}
    forms |= {in_html, in_html.replace("&#x27;", "&#39;").replace("&quot;", "&#34;"), html.escape(value, quote=False)}
    forms |= {value.replace(*pair) for pair in _QUOTES} | set(map(in_json.translate, _MORE_IN_JSON))
    forms |= _in_strings(value) | {ascii(value)[1:-1], repr(data)[2:-1]}
    return forms.union(*map(_in_strings, forms))


def _in_strings(text: str) -> set[str]:
    if _IS_SAME_IN_STRINGS(text):
        return {text}
    # Python escapes a single quote only if the whole string, of which this is a part, holds a double one too.
    in_python = {repr(text)[1:-1], repr(f'{text}"')[1:-2]}
    return {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], *in_python}
