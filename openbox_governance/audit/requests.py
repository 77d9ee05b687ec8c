"""A request for approval, read back with who decided it and what came of it."""

from dataclasses import dataclass
from typing import Any, Literal

from ..store import Transaction, approvals, leases, paused, records, run_records, runs
from ..store.approvals import ABANDONED_NOTES, NOT_COVERED, WENT_AHEAD, Request
from ..store.clock import as_text, now
from ..store.damage import unless_damaged
from ..store.records import Record
from . import reading

Outcome = Literal[
    "waiting",
    "not started",
    "running",
    "succeeded",
    "failed",
    "outcome unknown",
    "not run",
    "ran unchecked",
    "overruled",
    "asked again",
    "agent gone",
    "rejected",
    "expired",
    "cancelled",
]
_DECISIONS = {"voted": "approved", "approved": "approved", "rejected": "rejected"}
_ENDINGS: dict[str, Outcome] = {
    "completed": "succeeded",
    "not run": "not run",
    "outcome unknown": "outcome unknown",
    "erased": "outcome unknown",
}


@dataclass(frozen=True, slots=True)
class PastDecision:
    """One person's "approved" or "rejected". A later edit makes a yes void."""

    by: str
    decision: str
    at: str
    reason: str | None
    groups: tuple[str, ...]
    edited: bool
    is_void: bool
    # How a server knew them: "sign-in", "linked key", "unlinked key" or "key". None for a name that was only stated.
    via: str | None = None


@dataclass(frozen=True, slots=True)
class PastRequest:
    """Its values are the record's, so they are masked. `args` holds the last edit, and `detail` explains `outcome`."""

    id: str
    run_id: str
    identity: str
    event: str
    tool: str
    args: Any
    rule_id: str | None
    reason: str
    requested_at: str
    decisions: tuple[PastDecision, ...]
    outcome: Outcome
    detail: str | None


def past_request(tx: Transaction, request: Request) -> PastRequest:
    changes = records.of_approval(tx, request.run_id, request.id)
    asked = _record_that_asked(tx, request)
    edits = [change.body["args"] for change in changes if "args" in change.body]
    said = None if asked is None else reading.event_of(asked)
    args = edits[-1] if edits else said and (said.output if said.kind in reading.RESULTS else said.input)
    about = (request.id, request.run_id, request.identity, request.event, request.tool, args, request.rule_id)
    outcome, detail = _outcome(tx, request, asked, changes)
    decisions = _decisions([*_carried_over(tx, asked), *changes])
    return PastRequest(*about, request.reason, as_text(request.requested_at), decisions, outcome, detail)


def is_sound(tx: Transaction, request: Request) -> bool:
    """Whether the records of the call that asked, and of its votes, are as they were written."""
    with unless_damaged():
        call = records.of_activity(tx, request.run_id, request.activity_id)
        ids = [each.id for each in (*call, *records.of_approval(tx, request.run_id, request.id))]
        return len(run_records.sound(tx, ids)) == len(ids)
    return False


def as_asked(tx: Transaction, request: Request) -> tuple[Any, dict[str, Any]]:
    """The values before any edit, and the context, as the record keeps them."""
    if (asked := _record_that_asked(tx, request)) is None:
        return None, {}
    said = reading.event_of(asked)
    return said.output if said.kind in reading.RESULTS else said.input, said.context or {}


def rules_that_asked(tx: Transaction, request: Request) -> dict[str, list[str]]:
    """Each rule's id, with the people whose yes for it stands. An older record names only the first rule."""
    asked = _record_that_asked(tx, request)
    rule_ids = (asked and asked.body.get("asking")) or filter(None, [request.rule_id])
    rules: dict[str, list[str]] = {rule_id: [] for rule_id in rule_ids}
    votes = _votes([*_carried_over(tx, asked), *records.of_approval(tx, request.run_id, request.id)])
    for vote, decision in zip(votes, _decisions(votes), strict=True):
        for rule_id, people in rules.items():
            is_for_it = decision.decision == "approved" and rule_id in vote.body.get("rules", rules)
            if is_for_it and not decision.is_void and decision.by not in people:
                people.append(decision.by)
    return rules


def has_receipt(tx: Transaction, request: Request, receipt: str) -> bool:
    """Whether a decision with this receipt was taken, and no later edit has made it void."""
    stands = False
    for change in records.of_approval(tx, request.run_id, request.id):
        stands = change.body.get("receipt") == receipt or (stands and not change.body.get("edited"))
    return stands


def _carried_over(tx: Transaction, asked: Record | None) -> list[Record]:
    """The changes of the earlier requests about the same arguments, whose votes this one began with."""
    changes: list[Record] = []
    while asked and "votes_from" in asked.body and (earlier := approvals.find(tx, asked.body["votes_from"])):
        changes[:0] = records.of_approval(tx, earlier.run_id, earlier.id)
        asked = _record_that_asked(tx, earlier)
    return changes


def _votes(changes: list[Record]) -> list[Record]:
    return [change for change in changes if change.verdict in _DECISIONS and not change.body.get("had_the_votes")]


def _decisions(changes: list[Record]) -> tuple[PastDecision, ...]:
    votes = _votes(changes)
    last_edit = max((vote.id for vote in votes if vote.body.get("edited")), default=0)
    return tuple(
        PastDecision(
            str(vote.body.get("by")),
            _DECISIONS[str(vote.verdict)],
            as_text(vote.at),
            vote.body.get("reason"),
            tuple(vote.body.get("groups", ())),
            bool(vote.body.get("edited")),
            vote.id < last_edit,
            vote.body.get("via"),
        )
        for vote in votes
    )


def _outcome(
    tx: Transaction, request: Request, asked: Record | None, changes: list[Record]
) -> tuple[Outcome, str | None]:
    state, run = request.state, runs.find(tx, request.run_id)
    has_died = run is not None and leases.is_alive(run.holder) is False and not paused.is_saved(tx, run.run_id)
    if state == "used":
        outcome, detail = _of_the_work(tx, request, asked, changes[-1])
        return ("outcome unknown", "Its process has ended.") if outcome == "running" and has_died else (outcome, detail)
    if state == "pending" and request.expires_at <= now():
        return "expired", "Nobody answered."
    if state == "pending" or state == "approved":
        if has_died:
            return "agent gone", "Its process has ended."
        return ("waiting" if state == "pending" else "not started"), None
    if state == "cancelled" and request.note in ABANDONED_NOTES:
        return "agent gone", request.note
    if state == "cancelled" and request.note == NOT_COVERED:
        return "asked again", request.note
    if state == "cancelled" and request.note == WENT_AHEAD:
        return "ran unchecked", request.note
    return state, request.note


def _of_the_work(tx: Transaction, request: Request, asked: Record | None, used: Record) -> tuple[Outcome, str | None]:
    if asked is None:
        return "outcome unknown", "Its record has been erased."
    if asked.kind in reading.RESULTS:
        return "succeeded", "The output was handed on."
    key = reading.result_key(asked)
    if "runs_as" in used.body:
        key = f"end {used.body['runs_as']}"
    elif used.body.get("gated_again"):  # format 1 did not note the new id
        key = reading.result_key(_naming(records.of_run(tx, request.run_id), request)[-1])
    if (result := records.find(tx, request.run_id, key)) is None:
        run = runs.find(tx, request.run_id)
        return ("running" if run and run.ended_at is None else "outcome unknown"), None
    return _ENDINGS.get(reading.outcome_of(result), "failed"), reading.event_of(result).error


def _record_that_asked(tx: Transaction, request: Request) -> Record | None:
    found = _naming(records.of_activity(tx, request.run_id, request.activity_id), request)
    return found[0] if found else None


def _naming(kept: list[Record], request: Request) -> list[Record]:
    return [each for each in kept if each.kind != "approval" and each.body.get("approval_id") == request.id]


def past_requests(tx: Transaction, after: Request | None, limit: int) -> list[PastRequest]:
    return [past_request(tx, request) for request in approvals.newest_first(tx, after, limit)]
