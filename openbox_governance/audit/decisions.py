"""The history of decisions: each vote and expiry in the order of its time, with what came of its request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..policy.people import plain_name
from ..store import Store, approvals, by_time, run_records
from ..store.by_time import Position
from ..store.clock import as_text
from ..store.damage import unless_damaged
from ..store.records import Record
from .requests import PastRequest, is_sound, past_request

# Each decision, with the verdicts that the record has for it. A yes that was not yet enough is "voted".
DECISIONS = {"approved": ("voted", "approved"), "rejected": ("rejected",), "expired": ("expired",)}
# A search for one person reads at most this many decisions for a page.
MOST_SEARCHED = 20_000
_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class Decided:
    """`decision` is None if its record is damaged. `request` is None if it is erased or has a damaged record."""

    at: int
    decision: str | None = None
    by: str | None = None
    reason: str | None = None
    request_id: str | None = None
    request: PastRequest | None = None
    is_edit: bool = False
    is_void: bool = False


@dataclass(frozen=True, slots=True)
class DecisionsPage:
    """The next page starts `after` that position. A page is short and has one if the search reached its bound."""

    decisions: list[Decided]
    after: Position | None


def list_decisions(
    store: Store, *, person: str, decision: str | None, since: int, before: Position, limit: int
) -> DecisionsPage:
    """Newest first. `person` is any part of a name, in any letter case. A damaged record could be anyone's."""
    verdicts = DECISIONS[decision] if decision else [verdict for each in DECISIONS.values() for verdict in each]
    found: list[Decided] = []
    last, person = before, plain_name(person)
    walk = _walk(store, verdicts, since, before, _AT_ONCE if person else limit + 1)
    for searched, (position, record) in enumerate(walk):
        if searched == MOST_SEARCHED:
            return DecisionsPage(found, last)
        if record is None or _is_by(record, person):
            if len(found) == limit:
                return DecisionsPage(found, last)
            found.append(Decided(position.at) if record is None else _decided(store, record))
        last = position
    return DecisionsPage(found, None)


def _walk(
    store: Store, verdicts: Sequence[str], since: int, before: Position, size: int
) -> Iterator[tuple[Position, Record | None]]:
    while True:
        with store.read() as tx:
            positions = by_time.decisions(tx, verdicts, since, before, size)
            kept = run_records.sound(tx, [position.id for position in positions])
        yield from ((position, kept.get(position.id)) for position in positions)
        if len(positions) < size:
            return
        before = positions[-1]


def _is_by(record: Record, person: str) -> bool:
    # When a change of policy makes earlier votes enough, the record names the last voter, who did nothing then.
    return not record.body.get("had_the_votes") and person in plain_name(str(record.body.get("by") or ""))


def _decided(store: Store, record: Record) -> Decided:
    request = None
    by, reason, request_id = (record.body.get(name) for name in ("by", "reason", "approval_id"))
    with unless_damaged(), store.read() as tx:
        if request_id and (kept := approvals.find(tx, request_id)) and is_sound(tx, kept):
            request = past_request(tx, kept)
    decision = next((name for name, verdicts in DECISIONS.items() if record.verdict in verdicts), None)
    is_edit, at = bool(record.body.get("edited")), as_text(record.at)
    votes = request.decisions if request else ()
    is_void = any(vote.is_void and (vote.by, vote.at, vote.edited) == (by, at, is_edit) for vote in votes)
    return Decided(record.at, decision, by, reason, request_id, request, is_edit, is_void)
