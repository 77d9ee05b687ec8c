"""The kinds of data that a policy can mask, and the masking of them in text and in JSON values."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import accounts, assignments, credentials, emails, ips, phones
from .hints import Hints
from .quoting import bare_numbers
from .spellings import Spellings, is_undisguised

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{0,79}>")


@dataclass(frozen=True, slots=True)
class Detector:
    """Finds one kind of data. `name` is its word in a policy, and `label` the word in its placeholder."""

    name: str
    label: str
    spans: Callable[[str], Iterable[tuple[int, int]]]
    # A cheap pattern that every hit contains. Most text has none, and is not scanned further.
    hint: str = ""
    # Patterns for a mapping's key that announces this kind, such as "phone", and for the value under such a key.
    key: str | None = None
    value: str = "(?s:.+)"


BUILT_IN = {
    kind.name: kind
    for kind in (
        Detector("email", "EMAIL_ADDRESS", emails.emails, "@"),
        Detector("card", "CREDIT_CARD", accounts.cards, accounts.CARD_HINT),
        Detector("iban", "IBAN_CODE", accounts.ibans, accounts.IBAN_HINT),
        Detector("ssn", "US_SSN", accounts.ssns, accounts.SSN_VALUE, accounts.SSN_NAME, accounts.SSN_VALUE),
        Detector("phone", "PHONE_NUMBER", phones.phones, phones.HINT, phones.NAME, phones.VALUE),
        Detector("ip", "IP_ADDRESS", ips.ips, ips.HINT),
        Detector("secret", "SECRET", credentials.secrets, credentials.HINT, assignments.NAME),
    )
}


MAX_SIZE = 10 * 1024 * 1024
MAX_DEPTH = 100
_MAX_PASSES = 8
# Only the end of a key says what its value is.
_KEY_END = 40
# The keys of a pair such as {name: DB_PASSWORD, value: …}
_PAIRS = {"value": ("name", "key"), "Value": ("Name", "Key"), "ParameterValue": ("ParameterKey",)}


class Unscannable(ValueError):
    """The value is too large or too deep to scan."""


class Hit(NamedTuple):
    """A part of a text that is to be masked."""

    start: int
    end: int
    kind: str


class Redactor:
    """Replaces what its detectors find with placeholders."""

    def __init__(self, kinds: Iterable[Detector], also_masked: Iterable[Detector] = ()) -> None:
        """`also_masked` are the kinds of the policy's other places, whose placeholders may occur in this text."""
        self.kinds = chosen = list(dict.fromkeys(kinds))
        self._hints = Hints([kind.hint for kind in chosen])
        self._placeholders = {kind.name: f"<{kind.label}>" for kind in chosen}
        self._keyed = [kind for kind in chosen if kind.key]
        self._telling_key = re.compile("|".join(f"({kind.key})\\Z" for kind in self._keyed) or "(?!)", re.I).search
        labels = sorted({kind.label for kind in (*BUILT_IN.values(), *chosen, *also_masked)})
        self._own = re.compile(f"<({'|'.join(labels)})(?:_[0-9]{{1,7}})?>")
        self._repeated_key = r"<\1_{}>"

    def find(self, text: str) -> list[Hit]:
        """The hits in order. Those that overlap are joined, under the kind of the first."""
        if len(text) > MAX_SIZE:
            raise Unscannable("it is larger than 10 MB")
        if is_undisguised(text) and not self._hints.present(text):
            return []
        forms = Spellings(text, self._hints)
        found = [
            Hit(start, end, kind.name)
            for index, kind in enumerate(self.kinds)
            for start, end in forms.spans(index, kind.spans, literal=kind.name not in BUILT_IN)
        ]
        return joined(self._beyond_placeholders(text, found)) if found else found

    def mask(self, value: Any) -> Any:
        """A masked copy of JSON data. Whatever holds nothing to mask is the same object, not a copy."""
        return self._walk(value, None, 0, [MAX_SIZE])

    def _walk(self, value: Any, named: Detector | None, depth: int, room: list[int]) -> Any:
        """`named` is the kind that the key above this value announces. `room` counts down the size left to scan."""
        room[0] -= len(value) or 1 if isinstance(value, str) else 1
        if room[0] < 0:
            raise Unscannable("it is larger than 10 MB")
        if isinstance(value, str | int) and not isinstance(value, bool):
            return self._scalar(value, named)
        if isinstance(value, float) and value.is_integer():  # a spreadsheet's number, or a Decimal
            return masked if isinstance(masked := self._scalar(int(value), named), str) else value
        if not isinstance(value, dict | list | tuple):
            return value
        if depth >= MAX_DEPTH:
            raise Unscannable(f"it is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, dict):
            return self._mapping(value, named, depth + 1, room)
        items, before = [], None
        for item in value:
            # In a command's words, an option such as "--password" announces the next one.
            is_value = isinstance(before, str) and before[:2] == "--" and isinstance(item, str) and item[:2] != "--"
            told = self._announced(before) if is_value and not str(before).startswith(("--no-", "--ask-")) else None
            items.append(self._walk(item, told or named, depth + 1, room))
            before = item
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items

    def _placeholder(self, kind: str, value: str | int, *, is_bare: bool = False) -> str:
        """`is_bare` says that the value stands in a number, which is about to get quotes."""
        return self._placeholders[kind]

    def _announced(self, name: object) -> Detector | None:
        telling = self._telling_key(name, len(name) - _KEY_END) if isinstance(name, str) else None
        return self._keyed[(telling.lastindex or 0) - 1] if telling else None

    def _scalar(self, value: str | int, named: Detector | None) -> str | int:
        if named is not None:
            text = value if isinstance(value, str) else str(value % 10**20)
            if re.fullmatch(named.value, text) and not self._own.fullmatch(text):
                return self._placeholder(named.name, value)
        if isinstance(value, str):
            return self._text(value)
        is_one = 10**12 <= value < 10**19 and "card" in self._placeholders and accounts.is_card(str(value))
        return self._placeholder("card", value) if is_one else value

    def _mapping(self, value: dict[Any, Any], named: Detector | None, depth: int, room: list[int]) -> dict[Any, Any]:
        masked, changed, repeats = {}, False, 1
        for key, item in value.items():
            name = next((value[other] for other in _PAIRS[key] if other in value), key) if key in _PAIRS else key
            new_item = self._walk(item, self._announced(name) or named, depth, room)
            new_key = plain = self._walk(key, None, depth, room)
            # Two keys can have one placeholder, and neither's value may be lost.
            while plain is not key and (new_key in masked or new_key in value):
                repeats += 1
                new_key = self._own.sub(self._repeated_key.format(repeats), plain, count=1)
            masked[new_key] = new_item
            changed = changed or new_key is not key or new_item is not item
        return masked if changed else value

    def _text(self, text: str) -> str:
        # A placeholder makes a word boundary, which can reveal a hit that directly adjoined the masked one.
        for _ in range(_MAX_PASSES):
            if not (hits := self.find(text)):
                return text
            changes: list[tuple[int, int, str]] = []
            bare: set[int] = set()
            # A placeholder is no number, so in JSON and in code it takes quotes.
            for start, end, quote in bare_numbers(text, [hit[:2] for hit in hits if text[hit.start] in "-0123456789"]):
                changes += ((start, start, quote), (end, end, quote))
                bare.update(range(start, min(end, start + 50)))
            for start, end, kind in hits:
                changes.append((start, end, self._placeholder(kind, text[start:end], is_bare=start in bare)))
            parts: list[str] = []
            done = 0
            for start, end, new in sorted(changes):
                parts += (text[done:start], new)
                done = end
            text = "".join(parts) + text[done:]
        raise Unscannable("masking it keeps bringing more to light")

    def _beyond_placeholders(self, text: str, hits: list[Hit]) -> list[Hit]:
        spans = [(-1, -1), *(match.span() for match in self._own.finditer(text))]
        starts = [start for start, _ in spans]
        return [hit for hit in hits if hit.end > spans[bisect_right(starts, hit.start) - 1][1]]


def joined(hits: list[Hit]) -> list[Hit]:
    whole: list[Hit] = []
    for hit in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        if not whole or hit.start >= whole[-1].end:
            whole.append(hit)
        elif hit.end > whole[-1].end:
            whole[-1] = whole[-1]._replace(end=hit.end)
    return whole
