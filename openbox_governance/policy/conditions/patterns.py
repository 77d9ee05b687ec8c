"""The patterns of `matches`, which RE2 runs in time that is linear in the text."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from .costs import Meter
from .rust_syntax import NO_WORD_EDGES, NotRustSyntax, Translation, Untranslatable
from .values import UNUSABLE, WRONG_TYPE, EvaluationError

_WRITTEN_MEMORY = 16 << 20
# A computed pattern may come from a model, so it gets less room.
_COMPUTED_MEMORY = 1 << 20
_LONGEST_COMPUTED = 10_000
_STEPS_TO_FAIL = 100_000
# It matches the empty text, and starts a named pattern. Version 0.1 had none, so there is no older reading to compare.
ONLY_RE2 = r"\Q\E"

_PLAINER = {"missing )": "unclosed group", "missing ]": "unclosed character class"}
_ASCII_NOTE = (
    r"RE2's \w, \d, \s and \b know only ASCII. Write \p{L} for any letter and \p{Nd} for any digit, "
    "or a class such as [0-9] to show that ASCII is meant"
)
_OTHER_NOTE = r"RE2's \p{C} leaves out the code points that Unicode has not assigned"
_ESCAPE = re.compile(r"\\([pP]C|[pP]\{C\}|.)", re.DOTALL)
_NOTES = dict.fromkeys("wWdDsSbB", _ASCII_NOTE) | dict.fromkeys(("pC", "PC", "p{C}", "P{C}"), _OTHER_NOTE)
_OTHER_LETTER = r"[^\W\0-\x7f]"
MISSED_WORDS = (
    r"RE2's \b finds no edge between a space and a letter outside ASCII, so this misses ordinary text. "
    r"Write (^|\PL) before the word and ($|\PL) after it"
)
_TWO_READINGS = "RE2 and version 0.1 read it differently, so it blocks on a text where they disagree. {}"


class InvalidPattern(Exception):
    """The message is RE2's reason, without any of the pattern."""


@dataclass(frozen=True, slots=True)
class Pattern:
    """A compiled pattern, with what `lint` has to say about it."""

    _readings: tuple[Any, ...] = ()
    """One RE2 program, or two if Rust's regex crate gave the same text another meaning."""
    problem: str | None = None
    """Why it sometimes or never has an answer, although a policy that holds it loads."""
    notes: tuple[str, ...] = ()

    @property
    def runs(self) -> bool:
        return bool(self._readings)

    @property
    def size(self) -> int:
        """The instructions of its programs. At worst, each of them runs for each byte of the text."""
        return sum(reading.programsize for reading in self._readings) if self.runs else _STEPS_TO_FAIL

    def matches(self, text: object) -> bool:
        if type(text) is not str:
            raise EvaluationError(WRONG_TYPE)
        if not self._readings:
            raise EvaluationError("its pattern cannot be run by RE2, as `policy lint` explains")
        # With bytes, the wrapper does not work out positions in characters, which are not needed.
        data = text.encode()
        found = self._readings[0].search(data) is not None
        if len(self._readings) > 1 and found != (self._readings[1].search(data) is not None):
            raise EvaluationError("its pattern has two readings that disagree, as `policy lint` explains")
        return found


@lru_cache(maxsize=256)
def written_pattern(text: str) -> Pattern:
    """A pattern that stands in the policy. Raises `InvalidPattern` if it is malformed."""
    pattern = _read(text, written=True)
    return replace(pattern, problem=MISSED_WORDS) if pattern.runs and _misses_words(text) else pattern


def matches_computed(text: object, source: object, meter: Meter) -> bool:
    """`matches`, with a pattern that is known only now."""
    if type(text) is not str or type(source) is not str:
        raise EvaluationError(WRONG_TYPE)
    if len(source) > _LONGEST_COMPUTED:
        raise EvaluationError(f"a pattern is over {_LONGEST_COMPUTED:,} characters long")
    pattern = _computed_pattern(source)
    if source not in meter.patterns:
        meter.patterns.add(source)
        meter.spend(200 + 20 * len(source) + 4 * pattern.size)
    if not pattern.runs:
        raise EvaluationError(UNUSABLE)
    meter.spend(10 + pattern.size * len(text) // 64)
    return pattern.matches(text)


@lru_cache(maxsize=128)
def _computed_pattern(text: str) -> Pattern:
    try:
        return _read(text, written=False)
    except InvalidPattern as error:
        return Pattern(problem=str(error))


def _read(text: str, written: bool) -> Pattern:
    """Compile a pattern with RE2.

    Version 0.1 used Rust's regex crate. That reading is kept too where it differs, so that an older policy does not
    change its meaning unnoticed.
    """
    memory = _WRITTEN_MEMORY if written else _COMPUTED_MEMORY
    if text.startswith(ONLY_RE2):
        return Pattern((_compile(text, memory),))
    notes = tuple(dict.fromkeys(_NOTES[escape] for escape in _ESCAPE.findall(text) if escape in _NOTES))
    try:
        rust = Translation(text, thorough=written)
    except NotRustSyntax:
        return Pattern((_compile(text, memory),), notes=notes)
    except Untranslatable as error:
        return Pattern(problem=str(error))
    standard = None
    with suppress(InvalidPattern):
        standard = _compile(text, memory)
    if standard and not rust.ambiguous:
        return Pattern((standard,), notes=notes)
    try:
        translated = _compile(rust.text, memory)
    except InvalidPattern as error:
        if "too large" not in str(error):
            raise
        return Pattern(problem="it is too large for RE2. Lower its counts, or use size()")
    if standard:
        return Pattern((standard, translated), _TWO_READINGS.format(rust.ambiguous), notes)
    return Pattern((translated,), notes=notes) if rust.is_exact else Pattern(problem=NO_WORD_EDGES)


def _misses_words(text: str) -> bool:
    r"""Whether `\b` stands beside a letter outside ASCII, or beside a group that may begin or end with one."""
    text = text.replace("\\\\", "")
    before = r"\\b|[(|:]" if r"\b(" in text else r"\\b"
    after = r"\\b|[|)]" if r")\b" in text else r"\\b"
    return re.search(f"(?:{before}){_OTHER_LETTER}|{_OTHER_LETTER}(?:{after})", text) is not None


def _compile(text: str, memory: int) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False  # It would write the pattern to stderr.
    options.never_capture = True
    options.max_mem = memory
    try:
        return re2.compile(text.encode(), options)  # type: ignore[no-untyped-call]
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").partition(": ")[0]
        raise InvalidPattern(_PLAINER.get(reason, reason)) from None
