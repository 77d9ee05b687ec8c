"""Whose yes a call needs."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from .errors import quote

Groups = Mapping[str, tuple[str, ...]]


def plain_name(name: str) -> str:
    """The form in which names are compared."""
    return unicodedata.normalize("NFC", name).strip().casefold()


@dataclass(frozen=True, slots=True)
class Quorum:
    """Whose yes one rule needs for one call: that of `count` different people. With no `groups`, anyone's will do."""

    rule_id: str
    reason: str
    groups: Groups = field(default_factory=dict)
    count: int = 1
    # The people who may not approve this call. These are real values, which the record never holds.
    excluded: tuple[str, ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether any one person can satisfy it."""
        return not self.groups and not self.excluded and self.count == 1

    @property
    def members(self) -> list[str]:
        """The people in its groups who may approve this call."""
        everyone = dict.fromkeys(name for names in self.groups.values() for name in names)
        return [name for name in everyone if name not in self.excluded]

    def groups_of(self, person: str) -> list[str]:
        return [group for group, names in self.groups.items() if plain_name(person) in names]

    def why_not(self, person: str) -> str | None:
        """Why this person's vote does not count, if it does not."""
        if plain_name(person) in self.excluded:
            return f'rule {quote(self.rule_id)} excludes {person} from this request, by its "not"'
        if self.groups and not self.groups_of(person):
            return f"rule {quote(self.rule_id)} needs someone from {' or '.join(self.groups)}, and {person} is not"
        return None

    def why_not_alone(self, person: str) -> str | None:
        """Why this person could not satisfy it without anyone else, if they could not."""
        several = f"rule {quote(self.rule_id)} needs {self.count} people" if self.count > 1 else None
        return self.why_not(person) or several


def merged(quorums: Iterable[Quorum]) -> tuple[Quorum, ...]:
    """One for each rule. A rule that asks about several parts of a piece of work excludes whom any part does."""
    by_rule: dict[str, Quorum] = {}
    for quorum in quorums:
        first = by_rule.get(quorum.rule_id, quorum)
        by_rule[quorum.rule_id] = replace(first, excluded=tuple(dict.fromkeys((*first.excluded, *quorum.excluded))))
    return tuple(by_rule.values())
