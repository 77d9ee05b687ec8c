"""Who may approve: the file's `groups`, and a rule's `approvers`."""

from dataclasses import dataclass

from .conditions import Bindings, Condition, Undecidable, kind_of
from .document import Node
from .errors import quote, way_out
from .people import plain_name
from .quorum import Groups, Quorum
from .scalars import number

APPROVER_KEYS = ("from", "count", "not")


@dataclass(frozen=True, slots=True)
class Approvers:
    """A rule's `approvers`."""

    groups: Groups
    count: int
    excluding: Condition | None

    @property
    def empty_groups(self) -> list[str]:
        """The groups that the file leaves for single sign-on to fill."""
        return [group for group, names in self.groups.items() if not names]

    def quorum(self, rule_id: str, reason: str, bindings: Bindings) -> Quorum:
        excluded = () if self.excluding is None else _names(self.excluding.value(bindings))
        return Quorum(rule_id, reason, self.groups, self.count, excluded)


def read_groups(node: Node | None) -> Groups:
    groups: dict[str, tuple[str, ...]] = {}
    for name, (place, listed) in node.entries('"groups"').items() if node else ():
        if plain_name(name) in groups:
            raise place.error(f"the group {quote(name)} is already defined, since names ignore letter case.")
        what = f"the group {quote(name)}"
        groups[plain_name(name)] = tuple(dict.fromkeys(_member(item, what) for item in listed.items(what)))
    return groups


def read_from(node: Node, what: str, groups: Groups) -> Groups:
    chosen = {}
    for item in node.one_or_more(what):
        if (name := plain_name(item.text(what))) not in groups:
            advice = way_out(name, groups) if groups else f'Define it, as in "groups: {{{name}: [maria, omar]}}".'
            raise item.place.error(f'{what} names {quote(name)}, which is not under "groups". {advice}')
        chosen[name] = groups[name]
    return chosen


def read_count(node: Node, what: str) -> int:
    if (count := int(number(node, what, whole=True))) < 1:
        raise node.place.error(f'{what} must be 1 or more. To ask nobody, use "verdict: allow".')
    return count


def _member(node: Node, what: str) -> str:
    name = node.text(f"each name in {what}")
    if "," in name or not name.isprintable():
        raise node.place.error(f"{quote(name)} in {what} is not one name. Give each person an item of their own.")
    return plain_name(name)


def _names(value: object) -> tuple[str, ...]:
    names = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, bool) or not isinstance(each, str | int):
            raise Undecidable(
                f'the "not" of its approvers holds {kind_of(each)}, and must be a name or a list of names'
            )
        names.append(plain_name(str(each)))
    if not names or not all(names):
        raise Undecidable('the "not" of its approvers is empty, so it is not known who may not approve')
    return tuple(names)
