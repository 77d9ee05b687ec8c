"""A request as one reader may see it: its values, which never change on a page, and where it stands now."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

from markupsafe import escape

from ...approvals.views import AskingRule, approval_of
from ...audit.requests import PastRequest, as_asked, is_sound, past_request, rules_that_asked
from ...engine.approvals import Details, details_of, is_open, state_now
from ...engine.presence import Presence, presence_of
from ...protocol.values import JsonObject
from ...store import Transaction, approvals, runs
from ...store.approvals import Request
from ...store.damage import unless_damaged
from . import edits
from .visits import Visit
from .voters import Voter

# How many characters of a page a request's values may take. They are there three times: to read, in fields and as JSON.
_ROOM_IN_INBOX, _ROOM_TO_EDIT = 2500, 120_000
_FIELDS_IN_INBOX = 16
_MOST_CHANGES = 20


@dataclass(slots=True)
class Card:
    """It holds only what its reader's role may see."""

    id: str
    run_id: str
    event: str
    tool: str
    identity: str
    requested_at: int
    expires_at: int
    past: PastRequest
    rules: list[AskingRule]
    is_waiting: bool
    # Whether it had all the votes that it needed, whatever came after.
    was_approved: bool = False
    is_damaged: bool = False
    agent: str = ""
    revision: int = 0
    presence: Presence | None = None
    reason: str = ""
    args: JsonObject = field(default_factory=dict)
    changes: list[edits.Change] = field(default_factory=list)
    prompt: str | None = None
    context: JsonObject = field(default_factory=dict)
    origins: tuple[str, ...] = ()
    can_edit: bool = False
    # For an approver: whether their yes would count, and if not, whether they have given it or why they may not.
    needs_reader: bool = False
    has_voted: bool = False
    why_not: str = ""

    @property
    def approvers(self) -> list[str]:
        """Each person once, though they may have said yes again when another rule began to ask."""
        yeses = (each for each in self.past.decisions if each.decision == "approved" and not each.is_void)
        return list(dict.fromkeys(each.by for each in yeses))

    @property
    def editor(self) -> str | None:
        return next((each.by for each in reversed(self.past.decisions) if each.edited), None)

    @property
    def fields(self) -> list[edits.Field]:
        """Empty if there are too many, which leaves the box of JSON."""
        found = edits.fields_of(self.args)
        return found if len(found) <= edits.MOST_FIELDS else []

    @property
    def as_json(self) -> str:
        return edits.as_json(self.args, 2)

    @property
    def fits_inbox(self) -> bool:
        """Whether the inbox can show all that a yes would be for."""
        said = [self.reason, self.origins, [rule.reason for rule in self.rules]]
        changed = [[each.label, each.before, each.after] for each in self.changes]
        is_short = size_of(self.as_json) + size_of(edits.as_json([said, changed])) <= _ROOM_IN_INBOX
        labels = [each.label for each in edits.fields_of(self.args)]
        return is_short and len(labels) <= _FIELDS_IN_INBOX and size_of("".join(labels)) <= _ROOM_IN_INBOX / 4

    @property
    def fits_editor(self) -> bool:
        return size_of(self.as_json) + sum(size_of(each.label) for each in self.fields) <= _ROOM_TO_EDIT


def size_of(text: str) -> int:
    return len(escape(text).encode())


def cards_of(visit: Visit, ids: list[str], voter: Voter) -> dict[str, Card]:
    """A request that has been erased has none."""
    cards, voters = {}, {}
    with visit.service.store.read() as tx:
        for request in filter(None, (approvals.find(tx, each) for each in ids)):
            run = runs.find(tx, request.run_id)
            details = details_of(request) if request.private else None
            cards[request.id] = card = _damaged_card(request)
            with unless_damaged():
                if is_sound(tx, request):
                    cards[request.id] = card = _card(tx, visit, request, details, run)
            if visit.decides and card.is_waiting and details and run:
                voters[card.id] = details.voters(run.owner)
                card.has_voted = any(voter.person.is_same_as(vote.person) for vote in details.votes)
                card.why_not = "; ".join(filter(None, (each.why_not(voter.person) for each in details.quorums)))
    for approval_id, text in voters.items():
        cards[approval_id].needs_reader = voter.is_needed(text)
    return cards


def _card(tx: Transaction, visit: Visit, request: Request, details: Details | None, run: runs.Run | None) -> Card:
    about = (request.id, request.run_id, request.event, request.tool, request.identity)
    times = (request.requested_at, request.expires_at)
    past, is_waiting = past_request(tx, request), state_now(request) == "pending" and details is not None
    card = Card(*about, *times, past if visit.sees_content else _without_content(past), [], is_waiting)
    card.agent = run.agent if run else ""
    # Its decisions include those that it took over from an earlier request.
    card.revision = sum(each.edited for each in past.decisions if each.at >= past.requested_at)
    card.was_approved = request.decided_by is not None and request.state != "rejected"
    card.reason = request.reason if visit.sees_content else ""
    if details and run:
        card.revision = details.revision
        card.presence = presence_of(tx, request, details, run) if is_open(request) else None
        # Who may approve shows whom the context excludes.
        card.rules = [replace(rule, reason="", may_approve=()) for rule in approval_of(request).rules]
    else:
        # The record does not say how many people a rule needed, so its count is 0.
        asked_by, lacking = rules_that_asked(tx, request).items(), int(not card.was_approved)
        card.rules = [AskingRule(rule_id, "", (), 0, tuple(people), lacking, ()) for rule_id, people in asked_by]
    if visit.decides and is_waiting:
        _add_real_values(card, request)
    elif visit.sees_content:
        asked, card.context = as_asked(tx, request)
        card.args = _as_arguments(past.args)
        card.changes = _changes(_as_arguments(asked), card.args) if card.editor else []
    return card


def _damaged_card(request: Request) -> Card:
    """It has no values and no form, since nobody can tell from its record what was asked or who has voted."""
    past = PastRequest(
        request.id, request.run_id, "", "", "", None, request.rule_id, "", "", (), "outcome unknown", None
    )
    about = (request.id, request.run_id, request.event, request.tool, request.identity)
    return Card(*about, request.requested_at, request.expires_at, past, [], is_waiting=False, is_damaged=True)


def _add_real_values(card: Card, request: Request) -> None:
    asked = approval_of(request)
    card.args, card.prompt, card.context, card.origins = asked.args, asked.prompt, asked.context, asked.origins
    card.changes = [] if asked.original_args is None else _changes(asked.original_args, asked.args)
    card.can_edit, card.rules = asked.can_edit, list(asked.rules)
    # The request's reason is those of its rules, and then any word about a grant that was passed over.
    _, last, rest = asked.reason.rpartition(asked.rules[-1].reason or "\0")
    if last:
        card.reason = rest.strip()
    else:
        card.rules = [replace(rule, reason="") for rule in asked.rules]


def _changes(before: JsonObject, after: JsonObject) -> list[edits.Change]:
    found = list(itertools.islice(edits.changes(before, after), _MOST_CHANGES + 1))
    return found if len(found) <= _MOST_CHANGES else [edits.Change("The arguments", (before,), (after,))]


def _as_arguments(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {} if value is None else {"value": value}


def _without_content(past: PastRequest) -> PastRequest:
    decisions = tuple(replace(each, reason=None) for each in past.decisions)
    return replace(past, args=None, reason="", detail=None, decisions=decisions)
