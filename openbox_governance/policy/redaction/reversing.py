"""Masks that can be reversed: giving each value its own placeholder, and putting values back."""

import re
from bisect import bisect_left
from collections.abc import Container, Iterable
from typing import Any

from ..errors import quote
from .issued import Issued
from .layers import BothRedactors
from .links import in_links
from .placeholders import NUMBERED, damaged_in, label_of, with_texts
from .redactor import MAX_SIZE, Detector, Hit, Redactor, Unscannable, joined
from .restores import Restores

# A number's placeholder, in the quotes that its mask put around it. A key keeps them.
_QUOTED_NUMBER = re.compile(
    rf"""(?<!\\)(\\*+")([0-9.eE+-]{{0,40}}+({NUMBERED.pattern})[0-9.eE+-]{{0,40}}+)\1(?!: ?["\[{{0-9])"""
)


class BadPlaceholder(ValueError):
    """A placeholder cannot be restored. The message holds no value."""


class ReversibleRedactor(Redactor):
    """A place's masks, which also hide every value that has been issued."""

    def __init__(
        self,
        plain: Redactor | None,
        every_kind: Iterable[Detector],
        issued: Issued,
        issuing: Restores | None,
        spared: Container[str],
    ) -> None:
        """With no `issuing`, a new value gets its plain placeholder. `spared` are whole texts that name structure."""
        every_kind = list(every_kind)
        super().__init__(plain.kinds if plain else (), every_kind)
        self._plain, self._issued, self._issuing, self._spared = plain, issued, issuing, spared
        self._labels = {kind.name: kind.label for kind in every_kind}
        # A number inside the brackets would read as an issued placeholder.
        self._repeated_key = r"\g<0> ({})"
        # The issued placeholders that it has written.
        self.written: set[str] = set()

    def mask(self, value: Any) -> Any:
        value = super().mask(value)
        return self._plain.mask(value) if isinstance(self._plain, BothRedactors) else value

    def find(self, text: str) -> list[Hit]:
        """The kind of a hit on an issued value is its placeholder."""
        found = self._outranked(text, super().find(text))
        again = [] if text in self._spared else [Hit(*each) for each in self._issued.find(text)]
        return joined([*self._beyond_placeholders(text, again), *found]) if again else found

    def _scalar(self, value: str | int, named: Detector | None) -> str | int:
        masked = super()._scalar(value, named)
        is_number = isinstance(masked, int) and abs(masked) < 10**40
        if is_number and (name := self._issued.placeholder_in_any_form(str(masked))):
            self.written.add(name)
            return name
        return masked

    def _placeholder(self, kind: str, value: str | int, *, is_bare: bool = False) -> str:
        label = label_of(kind) if kind.startswith("<") else self._labels[kind]
        text = value if isinstance(value, str) else str(value) if abs(value) < 10**40 else ""
        name = self._issued.placeholder_of(text, as_number=is_bare)
        # Restoring a value that holds a placeholder would hand that placeholder on.
        if name is None and self._issuing and label in self._issuing.labels and not self._own.search(text):
            name = self._issued.issue(label, text, as_number=is_bare)
        if (name := name or self._issued.placeholder_in_any_form(text)) is None:
            return f"<{label}>"
        self.written.add(name)
        return name

    def _outranked(self, text: str, hits: list[Hit]) -> list[Hit]:
        """A hit that overlaps what the base policy hides takes the base's kind."""
        base = self._issuing.outranking if self._issuing and hits else None
        if base is None or not (theirs := base.find(text)):
            return hits
        starts = [hit.start for hit in theirs]

        def ranked(hit: Hit) -> Hit:
            last = theirs[index - 1] if (index := bisect_left(starts, hit.end)) else None
            return hit._replace(kind=last.kind) if last and last.end > hit.start else hit

        return list(map(ranked, hits))


class Restorer:
    """Puts values back in the place of their placeholders."""

    def __init__(self, restores: Restores, issued: Issued, unseen: Container[str]) -> None:
        """`unseen` are the placeholders that the model was never shown, and so could only have guessed."""
        self._restores, self._issued, self._unseen, self._room = restores, issued, unseen, MAX_SIZE
        self.restored: set[str] = set()

    def in_arguments(self, tool: str, args: dict[str, Any]) -> dict[str, Any]:
        """The same object if there is nothing to restore. Raises `BadPlaceholder`."""
        restored = {name: self._argument(tool, name, value) for name, value in args.items()}
        return args if all(restored[name] is args[name] for name in args) else restored

    def in_reply(self, value: Any) -> Any:
        """As `in_arguments`, but a URL keeps its placeholders, and a reply may speak of a plain or a quoted one."""
        labels = self._restores.in_reply

        def restored(text: str) -> str:
            checked = text
            for label in labels:
                checked = checked.replace(f"<{label}>", "").replace(f"<quoted {label}_", "")
            self._require_whole(checked, labels)
            text = self._without_added_quotes(text, labels)
            return self._text(text, labels, in_links(text) if NUMBERED.search(text) else ())

        try:
            return with_texts(value, restored) if labels else value
        except BadPlaceholder as fault:
            raise BadPlaceholder(f"The reply {fault}") from None

    def _argument(self, tool: str, name: str, value: Any) -> Any:
        labels = self._restores.in_argument(tool, name)

        def restored(text: str) -> str:
            self._require_whole(text, labels)
            return self._text(self._without_added_quotes(text, labels), labels, ())

        try:
            return with_texts(value, restored) if labels else value
        except BadPlaceholder as fault:
            raise BadPlaceholder(f"The argument {quote(name)} {fault}") from None

    def _require_whole(self, text: str, labels: frozenset[str]) -> None:
        if not (label := damaged_in(text, labels, self._issued.values)):
            return
        if f"<{label}>" in text:
            raise BadPlaceholder(f"holds <{label}>, which stands for no value and so cannot be written here")
        raise BadPlaceholder(f"holds a placeholder for {label} that was edited, cut short or never issued")

    def _without_added_quotes(self, text: str, labels: frozenset[str]) -> str:
        def bare(match: re.Match[str]) -> str:
            return match[2] if match[4] in labels and self._issued.is_number(match[3]) else match[0]

        return _QUOTED_NUMBER.sub(bare, text) if NUMBERED.search(text) else text

    def _text(self, text: str, labels: frozenset[str], left: Container[int]) -> str:
        parts: list[str] = []
        done = 0
        for match in NUMBERED.finditer(text):
            name, (start, end) = match[0], match.span()
            if match[1] not in labels or start in left:
                continue
            if (value := self._issued.values.get(name)) is None or name in self._unseen:
                raise BadPlaceholder(f"holds {name}, which was never issued in this run or session, or has expired")
            # Such a value would not be known again if it came back inside a longer word.
            is_beside_another = (start == done > 0) or NUMBERED.match(text, end)
            is_joined = is_beside_another or not self._issued.stands_alone(name, text, start, end)
            if is_joined and self._issued.is_only_a_word(name):
                raise BadPlaceholder(f"holds {name} joined to other letters or digits")
            self._room -= len(value)
            if self._room < 0:
                raise Unscannable("it is larger than 10 MB with its values restored")
            parts += (text[done:start], value)
            done = end
            self.restored.add(name)
        return "".join(parts) + text[done:]
