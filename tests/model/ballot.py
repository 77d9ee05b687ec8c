"""The reference model's request for approval, with its votes, as docs/guide/approvers.md describes it."""

from dataclasses import dataclass

from tests.model.values import PEOPLE, PROVIDER_GROUP, SIGNS_IN, UNLINKED, Call, Policy, Rule


@dataclass(frozen=True)
class Need:
    """Whose yes one rule needs for one call."""

    people: frozenset[str]
    count: int
    is_named: bool  # whether the rule names its approvers
    by_provider: frozenset[str] = frozenset()  # those of the people whom the file does not name

    @classmethod
    def of(cls, rule: Rule, policy: Policy, requester: str, has_sign_on: bool):
        if (named := rule.approvers) is None:
            return cls(frozenset((*PEOPLE, UNLINKED)), 1, False)
        members = frozenset(name for group in named.groups for name in policy.groups[group])
        added = frozenset([SIGNS_IN] if has_sign_on and PROVIDER_GROUP in named.groups else []) - members
        excluded = {requester.lower()} if named.not_requester else set()
        return cls((members | added) - excluded, named.count, True, added)

    def allows_alone(self, person, in_person=True):
        """A grant under a name that was only stated has none of the provider's groups."""
        return person in self.people and self.count == 1 and (in_person or person not in self.by_provider)


def yeses(rule_id, need, votes):
    """The people whose yes counts: they were shown this rule, and they qualify for it now."""
    return {person for person, shown in votes if shown == rule_id} & need.people


def is_met(rule_id, need, votes):
    return len(yeses(rule_id, need, votes)) >= need.count


@dataclass
class Request:
    call: Call  # as the agent made it
    value: int  # as it stands, after any restoring and any edit
    needs: dict[str, Need]  # for each rule that the approver is shown
    votes: frozenset[tuple[str, str]]  # (person, rule), for this value
    expires: float
    state: str = "pending"
    revision: int = 0
    written: object = None  # what a second gate is sent: the value before restoring, or the edit

    @property
    def first_rule(self):
        return next(iter(self.needs))

    @property
    def has_enough(self):
        return all(is_met(rule, need, self.votes) for rule, need in self.needs.items())

    def rules_for(self, person):
        return {rule for rule, need in self.needs.items() if person in need.people}

    def has_yes_of(self, person):
        return all((person, rule) in self.votes for rule in self.rules_for(person))

    def may_grant(self, person, kind):
        covered = self.needs.values() if kind == "call" else [self.needs[self.first_rule]]
        return any(need.allows_alone(person) for need in covered)

    def shown(self):
        """For each rule: its count, who has said yes, and who in its groups still could."""
        rules = []
        for rule, need in self.needs.items():
            given = yeses(rule, need, self.votes)
            others = need.people - need.by_provider - given if need.is_named and len(given) < need.count else ()
            rules.append((rule, need.count, sorted(given), sorted(others)))
        return self.call.shown(self.value), self.revision, rules
