"""People's votes on a request: who qualifies, when there are enough, and what an edit does to them."""

from collections.abc import Iterable, Sequence

from openbox_core.errors import OpenBoxError

from ..policy import Decision, Policy, Quorum
from ..policy.layers import quorums_if_asked
from ..policy.people import Person, plain_name
from ..policy.quorum import merged
from ..protocol.factories import with_arguments
from ..protocol.schemas import edit_fault
from ..protocol.values import JsonObject
from ..store import Transaction, records
from ..store.approvals import Request
from ..store.clock import now
from . import redaction, subjects
from .approvals import Details, Requests, Vote, details_of
from .evaluation import Evaluation
from .facts import RunFacts
from .kept_policies import kept_policy
from .vault import Vault, masks_of


class NotWaiting(OpenBoxError):
    """There is no such request, run or grant, or it does not wait for this decision any more."""


class NotQualified(OpenBoxError):
    """The rules that ask do not let this person make this decision."""


class EditRefused(OpenBoxError, ValueError):
    """The changed arguments were not accepted. The request still waits, as it was."""


def yeses(quorum: Quorum, votes: Iterable[Vote]) -> list[str]:
    """The names of the different people whose yes counts for this rule."""
    return [person.name for person in _counted(quorum, votes)]


def _counted(quorum: Quorum, votes: Iterable[Vote]) -> list[Person]:
    """A yes counts only for rules that its giver was shown."""
    shown = [vote.person for vote in votes if quorum.rule_id in vote.rules]
    people = [person for person in shown if (quorum.why_not(person) is None if person.name else quorum.is_open)]
    if any(person.has_address for person in people):
        # A vote under a name, by `--by` or from before single sign-on, may be that of someone who has now signed in.
        people = [person for person in people if not person.is_only_a_name]
    return [person for at, person in enumerate(people) if not any(map(person.is_same_as, people[:at]))]


def unmet(quorums: Iterable[Quorum], votes: Sequence[Vote]) -> list[Quorum]:
    return [quorum for quorum in quorums if len(yeses(quorum, votes)) < quorum.count]


def wait_for(person: Person, quorums: Sequence[Quorum], votes: Sequence[Vote]) -> bool:
    """Whether this person's yes would count for a rule that still lacks one."""
    theirs = Vote(person.name, 0, [quorum.rule_id for quorum in quorums], None, person.credentials())

    def counts(quorum: Quorum, cast: Sequence[Vote]) -> bool:
        return any(map(person.is_same_as, _counted(quorum, cast)))

    return any(counts(quorum, [*votes, theirs]) and not counts(quorum, votes) for quorum in unmet(quorums, votes))


def behind(decision: Decision, votes: Sequence[Vote]) -> list[str]:
    """The people whose yes counts for a rule that asks. If there are none, those who said yes."""
    counted = {plain_name(by) for quorum in decision.quorums for by in yeses(quorum, votes)}
    everyone = list({plain_name(vote.by): vote.by for vote in votes if vote.by}.values())
    return [by for by in everyone if plain_name(by) in counted] or everyone


def take_up_policy(facts: RunFacts, request: Request, policy: Policy) -> None:
    """Let a waiting request need whom its rules name now."""
    if (details := details_of(request)).policy != policy.digest:
        _take_quorums(details, _quorums_by_name(facts, policy, details))
        _take_quorums(details, _decision_on(facts, policy, details, details.edit).quorums)
        details.policy = policy.digest
        Requests(facts.tx, facts.run).update(request, details)


def follow_policy(facts: RunFacts, request: Request, policy: Policy) -> None:
    """As `take_up_policy`, and approve the request if the votes that it has are now enough."""
    take_up_policy(facts, request, policy)
    details = details_of(request)
    if not unmet(details.quorums, details.votes):
        last = details.votes[-1]
        Requests(facts.tx, facts.run).approve(request, last.by, last.note, policy=policy.digest, had_the_votes=True)


def policy_behind(tx: Transaction, request: Request) -> Policy:
    """The policy that last looked at the request, for someone who decides with no policy file."""
    digest = details_of(request).policy
    if digest is None:
        asked = records.with_key(tx, request.run_id, details_of(request).event.key)
        digest = str(asked[-1].body.get("policy")) if asked else ""
    if (policy := kept_policy(tx, digest)) is None:
        raise EditRefused("the policy that asked is not in the store, so an edit cannot be checked")
    return policy


class Ballot:
    """One person's decision on a request that waits. If a method raises, the transaction must be undone."""

    def __init__(self, facts: RunFacts, request: Request, by: Person, note: str | None, receipt: str | None) -> None:
        self._receipt = {"receipt": receipt} if receipt else {}
        self._facts, self._request, self._by, self._note = facts, request, by, note
        self._requests, self.details = Requests(facts.tx, facts.run), details_of(request)
        self._recorded: JsonObject = {}
        self._require_qualified()

    def require_revision(self, seen: int | None) -> None:
        """A yes is for the arguments that its giver read, and someone may have changed those since."""
        details = self.details
        if (seen or 0) != details.revision:
            by = f" by {details.votes[0].by}" if details.revision else ""
            state = f"was edited{by}, and is at revision {details.revision}" if by else "has not been edited"
            raise NotWaiting(
                f"Request {self._request.id} {state}. Read it again, and approve it with revision {details.revision}."
            )

    def is_edit(self, args: JsonObject) -> bool:
        return self._fingerprint(args) != self._request.fingerprint

    def edit(self, args: JsonObject, policy: Policy) -> None:
        """Put these arguments in the place of the call's. The votes for the old ones are void."""
        details = self.details
        if not details.can_edit:
            raise EditRefused("only a tool call made through this SDK can be edited; approve it as it is, or reject it")
        if fault := edit_fault(details.event.additions.schema, details.args, args):
            raise EditRefused(f"the edit does not suit the tool, so the request still waits: {fault}")
        masks = masks_of(self._facts.tx, policy, self._request.run_id)
        if isinstance(masks, Vault) and masks.would_restore(str(details.event.name), args):
            raise EditRefused("the edit has a placeholder where the tool gets real values; write the value itself")
        decision = _decision_on(self._facts, policy, details, args)
        if decision.verdict in ("block", "halt"):
            by = f' by rule "{decision.rule_id}"' if decision.rule_id else ""
            raise EditRefused(f"the edited call would be refused{by}, so the request still waits: {decision.reason}")
        _take_quorums(details, decision.quorums)
        self._require_qualified()
        self._recorded = {"args": redaction.mask(masks, args), "voids": [vote.by for vote in details.votes]}
        details.edit, details.votes, details.revision = args, [], details.revision + 1

    def approve(self) -> None:
        details, request, by = self.details, self._request, self._by
        if unmet(details.quorums, details.votes):
            self._require_new_yes()
        shown = [quorum.rule_id for quorum in details.quorums]
        details.votes.append(Vote(by.name, now(), shown, self._note, by.credentials()))
        edit = self._fingerprint(details.edit) if self._recorded and details.edit is not None else None
        self._requests.update(request, details, edit)
        recorded = self._recorded | self._standing() | self._receipt | {"edited": edit is not None}
        if unmet(details.quorums, details.votes):
            self._requests.note_vote(request, by.name, self._note, **recorded)
        else:
            self._requests.approve(request, by.name, self._note, **recorded)

    def reject(self) -> None:
        self._requests.reject(self._request, self._by.name, self._note, **self._standing(), **self._receipt)

    def require_may_grant(self, kind: str) -> None:
        """A grant that would count for nothing is refused now, and not ignored at some later call."""
        covered = [q for q in self.details.quorums if kind == "call" or q.rule_id == self._request.rule_id]
        if covered and all(reasons := [quorum.why_not_alone(self._by) for quorum in covered]):
            raise NotQualified(
                f"A grant counts only for a rule that its giver could satisfy alone, and {reasons[0]}. "
                "Approve it without a grant."
            )

    def _require_qualified(self) -> None:
        if all(reasons := [quorum.why_not(self._by) for quorum in self.details.quorums]):
            why = "; ".join(map(str, reasons))
            raise NotQualified(f"{self._by.name} may not decide request {self._request.id}: {why}.")

    def _require_new_yes(self) -> None:
        """A yes that would count for no rule is refused, so that its giver does not think that it did."""
        details, by, request_id = self.details, self._by, self._request.id
        given = [_counted(quorum, details.votes) for quorum in details.quorums if quorum.why_not(by) is None]
        if not (without_theirs := [people for people in given if not any(map(by.is_same_as, people))]):
            raise NotWaiting(f"{by.name} has already approved request {request_id}. It waits for someone else.")
        if by.is_only_a_name and all(any(each.has_address for each in people) for people in without_theirs):
            raise NotQualified(
                f"Request {request_id} has a yes by email address, and {by.name} could be the same person. "
                "Vote on a server with single sign-on, or give your address to `--by`."
            )

    def _standing(self) -> JsonObject:
        """What the record keeps of why this person could decide."""
        quorums = [quorum for quorum in self.details.quorums if quorum.why_not(self._by) is None]
        groups = dict.fromkeys(group for quorum in self.details.quorums for group in quorum.groups_of(self._by))
        return {"rules": [quorum.rule_id for quorum in quorums], "groups": list(groups), **self._by.credentials()}

    def _fingerprint(self, args: JsonObject) -> str:
        return subjects.fingerprint(self._facts.store, "tool", str(self.details.event.name), args)


def _decision_on(facts: RunFacts, policy: Policy, details: Details, args: JsonObject | None) -> Decision:
    event = details.event if args is None else with_arguments(details.event, args)
    return Evaluation(policy, facts, event).decide()


def _quorums_by_name(facts: RunFacts, policy: Policy, details: Details) -> Iterable[Quorum]:
    """For the request's rules that an edit, a block or a freeze keeps from asking. No edit lifts an exclusion."""
    rule_ids, event = {quorum.rule_id for quorum in details.quorums}, details.event
    forms = [event] if details.edit is None else [event, with_arguments(event, details.edit)]
    actions = [action for form in forms for action in Evaluation(policy, facts, form).actions()]
    return merged(quorum for action in actions for quorum in quorums_if_asked(policy, rule_ids, action, facts))


def _take_quorums(details: Details, quorums: Iterable[Quorum]) -> None:
    """A rule that has stopped asking keeps its quorum, so that an edit cannot do away with the second person."""
    current = {quorum.rule_id: quorum for quorum in quorums}
    details.quorums = [current.get(quorum.rule_id, quorum) for quorum in details.quorums]
