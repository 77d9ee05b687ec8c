"""Keys, tokens and passwords that their own shape gives away, or their place in a URL or a command."""

import re
from collections import Counter
from collections.abc import Iterator

from .assignments import NAME_HINT, assigned, value_at
from .literals import is_stand_in, looks_random
from .quoting import BREAKS, Quotes, quote_at
from .spellings import lowered

# The fixed start of each well-known shape, which is quick to search for, and the rest of it.
_KEYS = {
    "eyJ": r"[\w-]{5,}+\.[\w-]{2,}+\.[\w.-]*[\w-]",  # JWT
    "sk-": r"(?=[a-z-]{0,64}[A-Z0-9])[\w-]{20,}",  # OpenAI, Anthropic
    "sk_": r"(?:live|test)_\w{10,}",  # Stripe
    "rk_": r"(?:live|test)_\w{10,}",
    "obx_": r"(?:live|test)_[\w-]{8,}",  # OpenBox
    "AKIA": "[A-Z0-9]{16,}",  # AWS
    "ASIA": "[A-Z0-9]{16,}",
    "AIza": r"[\w-]{35,}",  # Google
    "GOCSPX-": r"[\w-]{20,}",
    "gh": r"[pousr]_\w{30,}",  # GitHub
    "github_pat_": r"\w{22,}",
    "glpat-": r"[\w-]{20,}",  # GitLab
    "xox": r"[abeprs]-[\w-]{10,}",  # Slack
    "xapp-": r"[\w-]{10,}",
    "SG.": r"[\w-]{16,}+\.[\w-]{16,}",  # SendGrid
    "hf_": "[A-Za-z0-9]{30,}",
    "npm_": "[A-Za-z0-9]{30,}",
    "pypi-AgE": r"[\w-]{30,}",
}
# A shape starts only where a word does, so no word is read more than a few times.
_SHAPES = [
    re.compile(rf"{re.escape(start)}(?<![\w-].{{{len(start)}}})(?:{rest})", re.ASCII) for start, rest in _KEYS.items()
]
_BEARER = re.compile(r"bearer[ \t]{1,8}([a-z0-9._~+/-]{7,}[a-z0-9_~+/-]=*)")
# "user:password" is how manuals show the form.
_URL_PASSWORD = re.compile(
    r"""://(?!(?i:(?:user|username|login):pass(?:word|wd)?@))[^\s/:"]{0,256}+:((?:[^\s/"']|'(?![,:\]})])){1,256})@"""
)

_KEY_BEGINS = re.compile("-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-{0,5}")
# Brackets, keys or keywords between the first and the last line mean that those belong to different values.
_WHOLE_KEY = re.compile(r"""((?:[^\[\]{}"'-]|["'](?!:|, *\w+=)|-(?!----))*+)-----END [A-Z0-9 ]{1,60}-----""")
_KEY_HEADERS = rf"(?:\s++[A-Z][\w-]{{1,20}}: [^{BREAKS}\"'\\]{{1,80}}+)*+"
# A short last line, unless it reads as a word or a name
_KEY_TAIL = r"\s++(?=[a-z]*+[A-Z0-9])(?![A-Z]?[a-z]++ )[A-Za-z0-9+/=]++(?!:)"
_CUT_KEY = re.compile(rf"{_KEY_HEADERS}(?:\s++[A-Za-z0-9+/=]{{16,}}+)*+(?:{_KEY_TAIL})?")
_KEY_LINE = re.compile(r"(?s:.){0,80}?(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{40,}+=*)")
_BASE64 = re.compile("[A-Za-z0-9+/]{16}")

_WORDS = r"(?: ++[^\s|;&]{1,200}+){0,12}? ++"
# Short options mean a password only to these programs.
_OPTIONS = {
    "mysql": rf"(?:dump|admin)?{_WORDS}-p(?=\S)",
    "mariadb": rf"{_WORDS}-p(?=\S)",
    "sshpass": " +-p *",
    "docker login": f"{_WORDS}-p +",
    "redis-cli": f"{_WORDS}-a +",
    "curl": rf"""{_WORDS}(?:-u *|--user[ =])[\\"']*+[^\s:"']{{0,100}}+:""",
}
_COMMANDS = [re.compile(rf"{name}(?<![\w-].{{{len(name)}}}){rest}") for name, rest in _OPTIONS.items()]

HINT = "|".join(
    [
        f"(?:{'|'.join(map(re.escape, _KEYS))})[A-Za-z0-9_-]{{5}}",
        *_OPTIONS,
        "://",
        "-----BEGIN",
        "(?i:bearer)",
        NAME_HINT,
    ]
)


def secrets(text: str) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES:
        yield from (match.span() for match in shape.finditer(text) if not is_stand_in(match[0]))
    yield from _private_keys(text)
    yield from (match.span(1) for match in _URL_PASSWORD.finditer(text) if not is_stand_in(match[1]))
    for command in _COMMANDS if " -" in text else ():
        quotes = Quotes(text)
        for match in command.finditer(text):
            start, end, _ = value_at(text, match.end(), quotes.open_at(match.end()))
            if end > start and not is_stand_in(text[start:end]):
                yield start, end
    lower = lowered(text)
    yield from (match.span(1) for match in _BEARER.finditer(lower) if looks_random(text[slice(*match.span(1))]))
    yield from assigned(text, lower)


def _is_key(body: str) -> bool:
    """Code may write a key as several strings. One mask can stand for them all if their quotes pair up."""
    quotes = Counter(quote_at(body, quote.start()) for quote in re.finditer("[\"']", body))
    has_key = _BASE64.search(body) or "".join(body.split()).isalnum()
    return bool(has_key) and all(count % 2 == 0 for count in quotes.values())


def _private_keys(text: str) -> Iterator[tuple[int, int]]:
    done = 0
    for begins in _KEY_BEGINS.finditer(text):
        if begins.start() < done:
            continue
        whole = _WHOLE_KEY.match(text, begins.end())
        if whole and _is_key(whole[1]):
            yield begins.start(), whole.end()
            continue
        # It was cut off, or its lines stand apart. What follows the key is not secret.
        cut = _CUT_KEY.match(text, begins.end())
        done = cut.end() if cut else begins.end()
        if done > begins.end():
            yield begins.start(), done
        while line := _KEY_LINE.match(text, done):
            yield line.span(1)
            done = line.end()
