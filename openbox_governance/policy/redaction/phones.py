"""Phone numbers: international and North American ones by their form, others by the words before them."""

import re
from collections.abc import Iterator

from .spellings import lowered

HINT = "[0-9](?:[ ()./-]{0,3}[0-9]){6}"
# A phone number has no check digit, so bare digits count only where a word or a key calls them one.
NAME = r"(?:phone|(?<![a-z])(?:tel|mobile|cell|fax))(?:[ _-]?(?:number|no))?"
VALUE = r"(?![0-9]{4}-[0-9]{2}-[0-9]{2})\+?\(?[0-9](?:[ ().-]{0,2}[0-9]){6,14}"

_GAP = r"(?: ?[/-] ?|[ .]| {2}|[ .-]?\((?=[0-9]{1,5}\))|\)[ .-]?)"
_INTERNATIONAL = re.compile(rf"\+(?<![0-9A-Za-z].)[1-9](?:{_GAP}?[0-9]){{7,15}}[0-9]{{0,4}}")
# Each branch follows the first character, which the search can skip ahead to.
_AREA = r"[0-9]{2}(?: [0-9]{3} |\.[0-9]{3}\.|-[0-9]{3}-)"
_BRACKETED_AREA = r"[2-9][0-9]{2}\) ?[0-9]{3}[ .-]?"
_NORTH_AMERICAN = re.compile(
    rf"[1-9(](?<![0-9A-Za-z].)(?<![0-9A-Za-z][.-].)(?:(?<=[2-9]){_AREA}|(?<=\(){_BRACKETED_AREA}"
    rf"|(?<=1)[ .-]?(?:[2-9]{_AREA}|\({_BRACKETED_AREA}))[0-9]{{4}}(?![.-]?[0-9])"
)
_NATIONAL = re.compile(rf"[0-9](?:{_GAP}?[0-9]){{6,14}}(?![0-9])")
_DATE_OR_DECIMAL = re.compile(
    r"(?:[12][0-9]{3}([/.-])[01]?[0-9]\1[0-3]?[0-9]|[0-3]?[0-9]([/.-])[0-3]?[0-9]\2[12][0-9]{3})(?![./-]?[0-9])"
    r"|[0-9]+\.[0-9]+\Z"
)
_CUE = re.compile(
    r"""(?: phone | 电话 | 電話 | 手机 | 手機 | 携帯 | 전화 | 휴대폰 | телефон\w{0,2} | هاتف\w?
      | (?<![a-z]) (?:
          tel | tél | mobile? | cell | fax | landline | whatsapp | handy | tel[eé]fo+n[oe]? | celular | móvil | portable
        | (?:my|his|her|our|their|your|contact|callback)\ (?:(?:new|home|work|direct|office|personal)\ )?number
        | (?:direct|office|help|hot|support)\ ?line
        | (?:meine|mijn)\ nummer | rufnummer | (?:mon|mi|meu|mio)\ n[uú]m[eé]ro | мой\ номер
        | (?:call|ring|text|reach|contact|get)\ (?:me|us|him|her|them)
        | (?:call|reached|reachable)(?=\ (?:at|on|\(?0)) ))
    (?: [\s"'\\:=#.,*(_+-]
      | number | nummer | n[uú]m[eé]ro | nr | no | ist? | s | was | at | on | back | me | us | est? | le | el | é | è
      | lautet | 号码 | 號碼 | 番号 | 번호 | [号是为は는] ){0,16}\Z""",
    re.VERBOSE,
)
_CUE_LENGTH = 60
_DIGITS = re.compile("[0-9]+")


def phones(text: str) -> Iterator[tuple[int, int]]:
    for match in _INTERNATIONAL.finditer(text):
        if (length := _number_length(match[0])) is not None:
            yield match.start(), match.start() + length
    yield from (match.span() for match in _NORTH_AMERICAN.finditer(text))
    done = 0
    for match in _NATIONAL.finditer(text):
        start, end = match.span()
        before = text[max(start - _CUE_LENGTH, done) : start]
        done = end - 1
        if _CUE.search(lowered(before)) and not _DATE_OR_DECIMAL.match(match[0]):
            if ")" in match[0].partition("(")[0]:
                start -= before.endswith("(")
            yield start - text.endswith("+", 0, start), end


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
