"""Whose yes a call needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from .errors import quote
from .people import Person, is_address, plain_name

Groups = Mapping[str, tuple[str, ...]]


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
    def excludes_by_name(self) -> bool:
        """Whether it excludes a name that is no email address, and so may match nobody who signs in."""
        return not all(map(is_address, self.excluded))

    @property
    def members(self) -> list[str]:
        """The people in its groups who may approve this call."""
        everyone = dict.fromkeys(name for names in self.groups.values() for name in names)
        return [name for name in everyone if not self.excludes(Person(name))]

    def excludes(self, person: Person) -> bool:
        """When in doubt it does, since an application may spell its users otherwise than the server does."""
        return any(map(person.may_be, self.excluded))

    def groups_of(self, person: Person) -> list[str]:
        """Those of its groups that the file or the identity provider puts this person in."""
        name = plain_name(person.name)
        return [group for group, names in self.groups.items() if name in names or group in person.groups]

    def why_not(self, person: Person) -> str | None:
        """Why this person's vote does not count, if it does not."""
        if person.via == "unlinked key" and not self.is_open:
            return (
                f"rule {quote(self.rule_id)} names its approvers, and this key stands for no person. "
                "Sign in, or use a key from `keys create --person ADDRESS`"
            )
        if self.excludes(person):
            return f'rule {quote(self.rule_id)} excludes {person.name} from this request, by its "not"'
        if self.groups and not self.groups_of(person):
            return f"rule {quote(self.rule_id)} needs someone from {' or '.join(self.groups)}, and {person.name} is not"
        return None

    def why_not_alone(self, person: Person) -> str | None:
        """Why this person could not satisfy it without anyone else, if they could not."""
        if why := self.why_not(person):
            return why
        if self.count > 1:
            return f"rule {quote(self.rule_id)} needs {self.count} people"
        if person.has_address and self.excludes_by_name:
            # A voter is warned of this, but nobody reads a call that a grant covers.
            return f"rule {quote(self.rule_id)} excludes a name that is not an email address, and could be anyone's"
        return None


def merged(quorums: Iterable[Quorum]) -> tuple[Quorum, ...]:
    """One for each rule. A rule that asks about several parts of a piece of work excludes whom any part does."""
    by_rule: dict[str, Quorum] = {}
    for quorum in quorums:
        first = by_rule.get(quorum.rule_id, quorum)
        by_rule[quorum.rule_id] = replace(first, excluded=tuple(dict.fromkeys((*first.excluded, *quorum.excluded))))
    return tuple(by_rule.values())
