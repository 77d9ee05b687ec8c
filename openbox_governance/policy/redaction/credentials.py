"""Keys, tokens and passwords: by their well-known shapes, or by the name that they are given."""

import re
from collections.abc import Iterator

HINT = r"[:=]|[A-Za-z0-9_-]{16}|(?i:bearer )|-----|eyJ"
NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])pwd|secret|authorization|credentials?|cookie"
    r"|(?:api|access|secret|private|signing|encryption)[ _-]?key"
    r"|(?<!page)(?<!page[_-])(?<!next)(?<!next[_-])(?<!continuation)(?<!continuation[_-])token)"
)
_NAMES = ("pass", "pwd", "secret", "authorization", "credential", "cookie", "key", "token")
_ASSIGNED = re.compile(
    rf"""{NAME}\\?["']?[ \t]{{0,8}}(?:=>|:=|[:=])[ \t]{{0,8}}+
    (?: \\"([^"\n]{{1,4096}}?)\\" | "((?:[^"\\\n]|\\.)++) | '([^'\n]++)
      | (?:(?:bearer|basic|token)\ )?+(?!(?:null|none|true|false)\b)([^\s"'\\&,;={{\[][^\s"'&]*+) )""",
    re.IGNORECASE | re.VERBOSE,
)
_BEARER = re.compile(r"bearer[ \t]{1,8}(?=[A-Za-z._~+/-]{0,20}[0-9]|\S{20})([A-Za-z0-9._~+/-]{8,}=*)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,256}+:([^\s/]{1,256})@")
# A block that was cut off before its last line is a secret to the end of the text.
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{1,60}-----|\Z)", re.DOTALL)
# A shape starts only where a word does, so no word is read more than a few times.
_SHAPES = re.compile(
    r"""(?=[AGSeghnoprsx])(?:(?<![\w-])|(?<=\\[nrt]))(?:
        eyJ[\w-]{5,}+\.[\w-]{2,}+\.[\w.-]*[\w-]     # JWT
      | sk-(?=[a-z-]{0,64}[A-Z0-9])[\w-]{20,}       # OpenAI, Anthropic
      | [sr]k_(?:live|test)_\w{10,}                 # Stripe
      | obx_(?:live|test)_[\w-]{8,}                 # OpenBox
      | A[KS]IA[A-Z0-9]{16,}                        # AWS
      | AIza[\w-]{35,} | GOCSPX-[\w-]{20,}          # Google
      | gh[pousr]_\w{30,} | github_pat_\w{22,}      # GitHub
      | glpat-[\w-]{20,}                            # GitLab
      | x(?:ox[abeprs]|app)-[\w-]{10,}              # Slack
      | SG\.[\w-]{16,}+\.[\w-]{16,}                 # SendGrid
      | (?:hf|npm)_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{30,}
    )""",
    re.ASCII | re.VERBOSE,
)


def secrets(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _SHAPES.finditer(text))
    yield from (match.span() for match in _PRIVATE_KEY.finditer(text))
    yield from (match.span(1) for match in _URL_PASSWORD.finditer(text))
    lower = text.lower()
    if "bearer" in lower:
        yield from (match.span(1) for match in _BEARER.finditer(text))
    if any(name in lower for name in _NAMES):
        yield from (match.span(match.lastindex or 0) for match in _ASSIGNED.finditer(text))
