"""The state machine of a request for approval. Nothing else changes a request's state.

    pending  -> approved, rejected, expired or cancelled
    approved -> used, overruled or cancelled

Waiting, pausing, edits, grants and expiry all go through these moves, and each move is a record. The caller holds the
lock on the run's lane, so the first decision wins. Whatever it passes for the record must be masked already.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ..policy import Quorum
from ..policy.people import Person
from ..protocol.events import GovernanceEvent
from ..protocol.reading import read_event
from ..protocol.values import JsonObject
from ..store import Transaction, approvals, deliveries, paused, records, waiting
from ..store.approvals import Request, State
from ..store.clock import now
from ..store.records import Entry
from ..store.runs import Run
from .search_terms import terms_in

MOVES: dict[State, tuple[State, ...]] = {
    "pending": ("approved", "rejected", "expired", "cancelled"),
    "approved": ("used", "overruled", "cancelled"),
}


class IllegalMove(RuntimeError):
    """A request was to go to a state that its own does not lead to."""


@dataclass(frozen=True, slots=True)
class Vote:
    """One person's yes. `rules` are those that the request showed. `by` is empty if the giver is not known."""

    by: str
    at: int
    rules: list[str]
    note: str | None = None
    credentials: JsonObject = field(default_factory=dict)

    @property
    def person(self) -> Person:
        return Person.known_by(self.by, self.credentials)


@dataclass(slots=True)
class Details:
    """A request's real values. They are kept apart from the record, until its run ends."""

    event: GovernanceEvent
    # What the approver is shown.
    args: JsonObject
    prompt: object
    origins: list[str]
    # The rules that the approver is shown. Those that a grant answered are left out, since the grant may end.
    quorums: list[Quorum]
    # The digest of the policy that the quorums come from.
    policy: str | None = None
    tags: list[str] = field(default_factory=list)
    # The yeses for the arguments as they stand, with those from earlier requests about the same arguments.
    votes: list[Vote] = field(default_factory=list)
    # The arguments as an approver changed them, and how often that has happened.
    edit: JsonObject | None = None
    revision: int = 0
    # The request that was opened in its place, when another rule began to ask.
    replaced_by: str | None = None

    @property
    def can_edit(self) -> bool:
        """An edit must be judged, so only a call that can go through the gate again can take one."""
        return self.event.kind == "tool" and self.event.additions.gates_again is not None

    def voters(self, owner: str) -> str:
        """All that says who may still vote. Requests that are alike in this give the same text."""
        quorums = [asdict(quorum) | {"reason": ""} for quorum in self.quorums]
        votes = [asdict(vote) | {"at": 0, "note": None} for vote in self.votes]
        return json.dumps([owner, self.policy, quorums, votes])

    def stored(self) -> JsonObject:
        fields = {name: getattr(self, name) for name in self.__slots__} | {"event": self.event.to_wire()}
        fields |= {"quorums": list(map(asdict, self.quorums)), "votes": list(map(asdict, self.votes))}
        return {name: value for name, value in fields.items() if value is not None or name == "prompt"}


def details_of(request: Request) -> Details:
    """Only for a request whose run has not ended."""
    fields: JsonObject = request.private | {"event": read_event(request.private["event"])}
    if "quorums" not in fields:
        return _from_format_1(request, fields)
    quorums, votes = _quorums(fields.pop("quorums")), [Vote(**each) for each in fields.pop("votes")]
    return Details(**fields, quorums=quorums, votes=votes)


def read_voters(text: str) -> tuple[str, str | None, list[Quorum], list[Vote]]:
    """The owner, the policy's digest, the quorums and the votes that `Details.voters` wrote."""
    owner, policy, quorums, votes = json.loads(text)
    return owner, policy, _quorums(quorums), [Vote(**each) for each in votes]


def _quorums(stored: list[Any]) -> list[Quorum]:
    return [Quorum(**each | {"excluded": tuple(each["excluded"])}) for each in stored]


def _from_format_1(request: Request, fields: JsonObject) -> Details:
    """Such a request names only the rules that ask, with the first one's reason, and took one yes from anyone."""
    asking, earlier = fields.pop("asking"), fields.pop("approved_earlier", [])
    first = str(request.rule_id)
    quorums = [Quorum(rule, request.reason if rule == first else "") for rule in asking or [first]]
    details = Details(**fields, quorums=quorums)
    if earlier and details.edit is None:
        details.votes.append(Vote("", request.requested_at, earlier))
    if request.decided_by is not None and request.state != "rejected":
        details.votes.append(Vote(request.decided_by, request.decided_at or 0, asking, request.note))
    return details


def is_open(request: Request) -> bool:
    """Whether it may still let its call run."""
    return request.state in MOVES


def state_now(request: Request) -> State:
    """A request is expired from its deadline on, though the move waits for its call to ask, or for `expiry.py`."""
    return "expired" if request.state == "pending" and request.expires_at <= now() else request.state


class Requests:
    """The requests of one run, inside one transaction."""

    def __init__(self, tx: Transaction, run: Run) -> None:
        self._tx, self._run = tx, run

    def find(self, name: str) -> Request | None:
        """By its own id, or else the newest of the activity with that id."""
        return approvals.polled(self._tx, self._run.run_id, name)

    def latest(self, name: str) -> Request | None:
        """As `find`, or the request that has taken its place."""
        request = self.find(name)
        while request is not None and request.private and (successor := details_of(request).replaced_by):
            request = approvals.find(self._tx, successor)
        return request

    def of_activity(self, activity_id: str) -> list[Request]:
        return approvals.of_activity(self._tx, self._run.run_id, activity_id)

    def open(self, request: Request) -> None:
        if request.state != "pending":
            raise IllegalMove(f"request {request.id} must begin as pending, not {request.state}")
        approvals.add(self._tx, request)
        self.index(request)

    def update(self, request: Request, details: Details, fingerprint: str | None = None) -> None:
        """`fingerprint` is that of edited arguments. A yes is then for those, and for no others."""
        approvals.change(self._tx, request, fingerprint=fingerprint, private=details.stored())
        self.index(request)

    def note_vote(self, request: Request, by: str, note: str | None, **recorded: object) -> None:
        """Record a yes that is not enough, so the request stays as it is."""
        details = details_of(request)
        key = f"voted {details.revision} {len(details.votes)}"
        deliveries.queue(self._tx, self._record(request, key, "voted", note, by, recorded))

    def approve(self, request: Request, by: str, note: str | None, **recorded: object) -> None:
        """`by` gave the last yes that was needed."""
        self._move(request, "approved", note, by, **recorded)

    def reject(self, request: Request, by: str, note: str | None, **recorded: object) -> None:
        self._move(request, "rejected", note, by, **recorded)

    def expire_if_due(self, request: Request) -> None:
        if state_now(request) != request.state:
            self._move(request, "expired", "Nobody answered.")

    def use(self, request: Request, **recorded: object) -> None:
        """The call starts now. An approval is used once."""
        self._move(request, "used", request.note, None, **recorded)

    def overrule(self, request: Request, why: str, **recorded: object) -> None:
        self._move(request, "overruled", why, None, **recorded)

    def cancel(self, request: Request, why: str) -> None:
        self._move(request, "cancelled", why)

    def cancel_open(self, why: str) -> None:
        for request in filter(is_open, approvals.of_run(self._tx, self._run.run_id)):
            self.cancel(request, why)

    def replace(self, request: Request, successor_id: str) -> None:
        """From now on a poll for this request is answered for its successor."""
        details = details_of(request)
        details.replaced_by = successor_id
        self.update(request, details)

    def forget_details(self) -> None:
        for request in approvals.of_run(self._tx, self._run.run_id):
            approvals.change(self._tx, request, private={})

    def index(self, request: Request) -> None:
        """Let a search find the request, if it waits."""
        if request.state == "pending":
            details = details_of(request)
            rule_ids = [quorum.rule_id for quorum in details.quorums]
            names = terms_in(request.id, request.tool, request.identity, self._run.agent, rule_ids)
            values = terms_in(details.edit, details.args, details.event.context, details.prompt, request.reason)
            waiting.put(self._tx, request, rule_ids, names, values, details.voters(self._run.owner))

    def _move(
        self, request: Request, state: State, note: str | None, by: str | None = None, **recorded: object
    ) -> None:
        if state not in MOVES.get(request.state, ()):
            raise IllegalMove(f"request {request.id} is {request.state}, and cannot become {state}")
        was_waiting = request.state == "pending"
        approvals.set_state(self._tx, request, state, note, by)
        paused.note_wait(self._tx, request.run_id)
        record_id = self._record(request, state, state, note, by, recorded)
        if was_waiting:
            deliveries.queue(self._tx, record_id)
            waiting.remove(self._tx, request.id)
        if not is_open(request):
            waiting.forget_polls(self._tx, request.id)

    def _record(
        self, request: Request, key: str, verdict: str, note: str | None, by: str | None, recorded: JsonObject
    ) -> int:
        body = {"approval_id": request.id, "activity_id": request.activity_id, "by": by, "reason": note, **recorded}
        body["tags"] = details_of(request).tags
        entry = Entry(
            request.run_id, f"approval {request.id} {key}", "approval", request.tool, verdict, request.rule_id, body
        )
        return records.append(self._tx, self._run.lane, entry)
