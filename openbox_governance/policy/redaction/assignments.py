"""Secrets that a name announces: in settings, code, headers, queries, options and sentences."""

import re
from collections.abc import Iterator, Sequence

from .literals import Setting, is_bare_secret, is_login_cookie, is_quoted_secret, is_variable, looks_random
from .quoting import BREAKS, DOUBTFUL_BREAK, Quotes, quote_at, string_end

NAME = (
    r"(?:pass(?:word|wd|phrase|wort)|(?<![a-z])pwd|(?:db|smtp|mail|admin|root|ftp)[_-]?pass"
    r"|secret|authorization|credentials?|cookie|(?:api|access|secret|private|signing|encryption)[ _-]?key"
    r"|(?<!page)(?<!page[_-])(?<!next)(?<!next[_-])(?<!continuation)(?<!continuation[_-])token)"
)
_ENDS_IN_NAME = re.compile(rf"(?:{NAME}|密码|パスワード|пароль)\Z")
# Parsers have tokens and browsers have cookies, so these names count only for a value that looks like a secret.
_WEAK = re.compile(r"(?:token|cookie|credentials?|authorization)\Z")
_STRONG_TOKEN = re.compile(r"(?:access|auth|api|refresh|bearer|bot|session|secret|private)[_-]?token\Z")
_LAST_WORDS = [
    "pass(?:word|wd|phrase|wort)?",
    "pwd",
    "secret",
    "authorization",
    "credentials?",
    "cookie",
    "key",
    "token",
]
_LAST_WORDS += ["密码", "パスワード", "пароль"]
NAME_HINT = f"(?i:{'|'.join(_LAST_WORDS)})"
# One search for each word is quicker than one for all.
_NAME_ENDS = [re.compile(f"{word}(?![a-z0-9_])") for word in _LAST_WORDS]
_QUOTE = r"""\\*+["']"""
_SIGN = re.compile(
    rf"""(?P<pair> (?:{_QUOTE})? [,\s]{{1,80}}+ (?:{_QUOTE})? (?:parameter)?value (?:{_QUOTE})? \ ?[:=][ \t]*+ )
      | (?P<typed> :\ ?[a-z&][\w.\[\]|\ ]{{0,40}}?\ =\ (?=[bru]?{_QUOTE}) )
      | (?P<key> {_QUOTE}\]? )? (?P<sign> [ \t]{{0,40}}+ (?:=>|:=|:-(?=\w+\}})|:(?!:)|=(?![=~])) [ \t]{{0,40}}+ )
      | (?P<element> >(?=[^<>"{BREAKS}]{{1,256}}</) )
      | (?P<said> \ (?:is|was|ist):?\ | [是为は] )
      | (?P<option> \ ++(?!-) | {_QUOTE},\s*+(?={_QUOTE}[^-]) )""",
    re.VERBOSE,
)
_NAME_REVERSED = re.compile(r"[\w.-]*")
_LINE_REVERSED = re.compile(f"[^{BREAKS}]*")
_CODE_BEFORE = re.compile(r"(?:\b(?:const|let|var|val|final|if|elif|while|lambda|def|:param|:type) |[?] )\Z")
# A bracket after a space is a remark in a log, and no call.
_ASIDE = re.compile(r"[a-z] \([^()]*\Z")
_WORD_BEFORE = re.compile(r"[A-Za-z] \Z")
_OPENING = re.compile(r"""([bruBRU]{0,2}|[fF][rR]?)(\\*+)("{3}|'{3}|["'`])""")
_AFTER_STRING = re.compile(r"""[\s,:;)\]}+.%\\]|\Z""")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest) +")
_YAML_BLOCK = re.compile(rf"(?:![\w!]+ )?[|>][+-]?[{BREAKS}]++( ++)")
_BLOCK_LINE = re.compile(rf"""(?:[^{BREAKS}"'\\]|\\++(?!["']))*+""")
_NEXT_LINE = re.compile(f"[{BREAKS}]++( ++)")
_YAML_ANCHOR = re.compile(r"(?:&[\w-]+|!!str) +")
_COOKIE = r"""[\w.-]++=[^\s;,"'\\]++"""
_ONE_COOKIE = re.compile(_COOKIE)
_COOKIES = re.compile(rf"{_COOKIE}(?:; ?(?!(?i:path|domain|expires|max-age|samesite|version|comment)=){_COOKIE})*+")
_JSON_NUMBER = re.compile(r"-?[0-9][0-9.eE+-]*+(?=\s*+(?:[,\]}]|\Z))")
# Scripts that run on without spaces, and their punctuation
_UNSPACED = "\u0e00-\u0eff\u3000-\u9fff\uac00-\ud7af"
_BARE = re.compile(
    rf"""[{_UNSPACED}]++[A-Za-z0-9]*+ | (?:
        [^\s"'`\\&,;<{_UNSPACED}] | \\++(?!["'\s]|\Z) | <(?!/) | &(?![\w.%-]{{1,40}}=|[&\s]|amp;|\Z)
      | [,;](?![\s"'\\\[{{{_UNSPACED}]|\Z|[\w\ -]{{1,40}}[=:])
    )*+""",
    re.VERBOSE,
)
_GOES_ON = re.compile(rf"""(?:{DOUBTFUL_BREAK}(?!\w{{1,40}}[=:])|["'`](?<![(\[,=].)(?=[A-Za-z0-9]))(?=\S)""")
_MEMBER = re.compile(r"[^,\]}]*")
_CHAINED = re.compile(r"\)+\.[a-z_]+\(")
_BRACKET = re.compile(r"[()\[\]{}]")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_LINE_ENDS = re.compile(rf"[ \t]*+(?:[{BREAKS}#]|\Z)")
_PASSPHRASE = re.compile(rf"[a-z]{{3,12}}(?: [a-z]{{3,12}}){{2,7}}(?=[{BREAKS}]|\Z)")
_OF_SENTENCES = re.compile(r"\b(?:the|for|and|that|with|from|used?|not|optional|string|await|new|else|pass\w*)\b")
_LONGEST = 8192


def assigned(text: str, lower: str) -> Iterator[tuple[int, int]]:
    """`lower` is the text in lower case."""
    quotes, done = Quotes(text), 0
    for end in sorted(match.end() for word in _NAME_ENDS for match in word.finditer(lower)):
        sign = _SIGN.match(lower, end) if end > done else None
        if sign is None or (sign.lastgroup == "option" and text.find("--", max(end - 40, 0), end) < 0):
            continue
        if lower.endswith("cookie", 0, end) and (cookies := _COOKIES.match(text, sign.end())):
            done = cookies.end()
            yield from _login_cookies(cookies)
        elif _ENDS_IN_NAME.search(lower, max(end - 16, 0), end):
            start, done, is_secret = _announced(text, sign, quotes.open_at(sign.end()))
            if is_secret and done > start:
                yield start, done
            else:  # another name may stand inside it, but a long word is not read again for each
                done = end if _OPENING.match(text, sign.end()) else max(end, done - 200)


def _login_cookies(cookies: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Their values. What seems to be a name before "==" is base64, and so a value itself."""
    for cookie in _ONE_COOKIE.finditer(cookies.string, *cookies.span()):
        name, _, value = cookie[0].partition("=")
        if value == "=" and looks_random(name):
            yield cookie.span()
        elif is_login_cookie(name, value):
            yield cookie.end() - len(value), cookie.end()


def _announced(text: str, sign: re.Match[str], opened: Sequence[str]) -> tuple[int, int, bool]:
    """The span of the value after a name and its sign, and whether it is a secret."""
    at, form = sign.end(), sign.lastgroup
    line = _prefix(_LINE_REVERSED, text[max(sign.start() - 120, 0) : sign.start()][::-1])
    name = _prefix(_NAME_REVERSED, line)[::-1]
    before, low = line[len(name) :][::-1], name.lower()
    before = before.rpartition(opened[-1])[2] if opened else before
    strong = not _WEAK.search(low) or name.isupper() or bool(_STRONG_TOKEN.search(low))
    if form == "option" and (not name.startswith("--") or name.startswith(("--no-", "--ask-"))):
        return at, at, False
    if before.endswith("://") or text.startswith("://", sign.start()):
        return at, at, False
    if block := _YAML_BLOCK.match(text, at):
        return _block(text, block, len(before))
    if (sign["key"] or '"' in sign[0]) and (number := _JSON_NUMBER.match(text, at)):
        return at, number.end(), strong or len(number[0]) >= 6
    starts_line = not before.strip(" \t-")
    if (
        starts_line
        and "pass" in low
        and (phrase := _PASSPHRASE.match(text, at))
        and not _OF_SENTENCES.search(phrase[0])
    ):
        return at, phrase.end(), True
    start, end, quoted = value_at(text, at + len(_prefix(_YAML_ANCHOR, text[at : at + 40])), opened, starts_line)
    if scheme := _SCHEME.match(text, start):
        start, end, strong = scheme.end(), end if quoted else value_at(text, scheme.end(), opened)[1], True
    value = text[start : min(end, start + _LONGEST)]
    if quoted or form == "element":
        is_template = text[at : at + 1] in ("f", "F", "`") and "{" in value
        return start, end, not is_template and is_quoted_secret(name, value, strong)
    if form == "said":  # a plain word is more likely to be "wrong" or "expired"
        return start, end, looks_random(value) and is_quoted_secret(name, value, strong) and "(" not in value[-2:]
    setting = _setting(sign, before, name, value, text[end : end + 40], strong)
    return start, end if setting.value is value else start + len(setting.value), is_bare_secret(setting)


def _setting(sign: re.Match[str], before: str, name: str, value: str, after: str, strong: bool) -> Setting:
    joint = sign["sign"] or (": " if sign["pair"] else " ")
    if sign["key"] or '"' in (sign["pair"] or ""):  # JSON's `true` and `null`, or code
        value = "" if "(" in value or "[" in value else _prefix(_MEMBER, value)
        return Setting(name, joint, value, after, strong, in_code=True, in_sentence=False)
    is_argument = joint == "=" and not name.isupper() and (before.endswith((", ", "(", "`")) or before.isspace())
    is_aside = is_argument and _ASIDE.search(before) is not None
    in_code = (
        name.startswith(("self.", "this.", "cls."))
        or _CODE_BEFORE.search(before) is not None
        or (is_argument and not is_aside and value.isidentifier() and not value[-1].isdigit() and is_variable(value))
        or (joint == " = " and before.endswith(", "))
    )
    in_sentence = joint == ": " and name.lower() == "password" and _WORD_BEFORE.search(before) is not None
    return Setting(name, joint, value, "" if is_aside else after, strong, in_code, in_sentence)


def value_at(text: str, at: int, opened: Sequence[str], starts_line: bool = False) -> tuple[int, int, bool]:
    """The span of the value that starts at an offset, without its quotes, and whether it has any."""
    opening = _OPENING.match(text, at)
    if opening is None:
        return at, _bare_end(text, at, opened, starts_line), False
    start, quote = opening.end(), quote_at(text, opening.start(3))
    if quote in opened and _AFTER_STRING.match(text, opening.start(3) + 1):
        return at, at, False  # the quote ends the string that holds the name
    if quote == "`":
        end = text.find("`", start, start + 256)
        return start, start if end < 0 or re.search(r'["\s]', text[start:end]) else end, True
    return start, string_end(text, start, quote, opened), True


def _bare_end(text: str, start: int, opened: Sequence[str], starts_line: bool) -> int:
    end = start
    while (part := _BARE.match(text, end)) and (end := part.end()) > start:
        if opened or not _GOES_ON.match(text, end):
            break
        end += 1
    if starts_line and _LINE_ENDS.match(text, end) and not text.endswith((")", "):"), start, end):
        return end
    tail = start + len(text[start:end].rstrip(")]}.:,;"))
    depths = dict.fromkeys(")]}", 0)
    for bracket in _BRACKET.finditer(text, start, end):
        if closing := _CLOSING.get(bracket[0]):
            depths[closing] += 1
        elif depths[bracket[0]]:
            depths[bracket[0]] -= 1
        elif bracket.start() >= tail or _CHAINED.match(text, bracket.start()):
            return bracket.start()  # it closes what holds the name
    return end - (text.endswith(".", start, end) and not text.endswith("..", start, end))


def _block(text: str, block: re.Match[str], indent: int) -> tuple[int, int, bool]:
    """The lines of a YAML block, which are indented further than its name."""
    start = end = at = block.end()
    while len(block[1]) > indent:
        end = at + len(_prefix(_BLOCK_LINE, text, at))
        if not (more := _NEXT_LINE.match(text, end)) or len(more[1]) < len(block[1]):
            break
        at = more.end()
    return start, end, True


def _prefix(pattern: re.Pattern[str], text: str, at: int = 0) -> str:
    return match[0] if (match := pattern.match(text, at)) else ""
