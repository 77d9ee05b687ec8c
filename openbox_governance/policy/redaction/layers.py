"""The masks of two policy files, applied together."""

import re
from collections.abc import Callable
from typing import Any

from .reading import PLACES
from .redactor import Detector, Redactor


class BothRedactors(Redactor):
    """The masks of two files, which hide at least what each hides alone."""

    def __init__(self, first: Redactor, second: Redactor, also_masked: list[Detector]) -> None:
        super().__init__([*first.kinds, *second.kinds], also_masked)
        self._alone = [Redactor(first.kinds, also_masked), Redactor(second.kinds, also_masked)]

    def mask(self, value: Any) -> Any:
        # Together first, since one file's placeholder could break up the other's hit. Then each alone, since under
        # nested keys such as "password" and "phone" only the inner key's kind is looked for.
        value = super().mask(value)
        for redactor in self._alone:
            value = redactor.mask(value)
        return value


def both_redactors(
    first: Callable[[str], Redactor | None], second: Callable[[str], Redactor | None]
) -> dict[str, Redactor]:
    """For each place, the masks of two policies."""
    every = [kind for each in (first("record"), second("record")) if each for kind in each.kinds]
    pairs = {place: (first(place), second(place)) for place in PLACES}
    merged = {
        place: BothRedactors(one, other, every) if one and other else one or other
        for place, (one, other) in pairs.items()
    }
    return {place: redactor for place, redactor in merged.items() if redactor}


def placeholders_beyond(first: Redactor | None, second: Redactor | None) -> Callable[[str], object] | None:
    """Finds a placeholder of a kind that only the second masks. None if there is no such kind."""
    labels = [kind.label for kind in second.kinds if first is None or kind not in first.kinds] if second else []
    return re.compile(f"<({'|'.join(labels)})(?:_[0-9]+)?>").search if labels else None
