"""A grant approves matching calls ahead of time, so that nobody is asked."""

import secrets
from collections.abc import Collection
from typing import NamedTuple

from ..policy import Decision
from ..store import Store, Transaction, grants, records
from ..store.approvals import Request
from ..store.clock import as_text, now
from ..store.grants import StoredGrant
from ..store.records import Entry
from .approvals import details_of
from .evaluation import Evaluation
from .subjects import Subject, for_grant


class Cover(NamedTuple):
    """The grants that answer for a call, and the rules that still need a person."""

    given: list[StoredGrant]
    unanswered: list[str]


def covering(evaluation: Evaluation, subject: Subject, asking: list[str]) -> Cover:
    """A grant for the call itself answers every rule. Any other grant answers its own rule."""
    given = _usable_for(evaluation, subject) if asking else []
    if not (subject.opaque or subject.unknown) and (exact := _for_a_call(given)):
        return Cover(exact[:1], [])
    by_rule = {grant.rule_id: grant for grant in given if grant.rule_id is not None}
    unanswered = [rule for rule in asking if rule not in by_rule]
    return Cover([by_rule[rule] for rule in asking if rule in by_rule], unanswered)


def why_not_covered(evaluation: Evaluation, subject: Subject) -> str | None:
    """A sentence for the approver, if a grant looks as if it should have covered this call."""
    why = cannot_be_granted(subject.opaque, subject.unknown)
    if not why or not _for_a_call(_usable_for(evaluation, subject)):
        return None
    return f"The grant for this call does not apply: {why}"


def cannot_be_granted(opaque: Collection[str], unknown: Collection[str] = ()) -> str | None:
    """Why no grant for the call can cover it, if that is so."""
    if opaque:
        what, way_out = f"an argument ({', '.join(opaque)})", "Pass a dataclass, a pydantic model or plain data"
    elif unknown:
        what, way_out = f"a part of the work ({', '.join(unknown)})", "Write that part out"
    else:
        return None
    return (
        f"{what} cannot be shown in full, so one such call cannot be told from another. {way_out}, or grant the rule."
    )


def as_recorded(given: list[StoredGrant]) -> dict[str, object]:
    return {"grants": [{"id": grant.id, "by": grant.granted_by} for grant in given]} if given else {}


def _for_a_call(given: list[StoredGrant]) -> list[StoredGrant]:
    return [grant for grant in given if grant.fingerprint is not None]


def _usable_for(evaluation: Evaluation, subject: Subject) -> list[StoredGrant]:
    """The grants for rules, and for this call. One that was given for plain data covers that data in any class."""
    facts, event = evaluation.facts, evaluation.event
    calls = [subject.fingerprint, for_grant(facts.store, subject.fingerprint, event.additions.classes)]
    return grants.usable(facts.tx, sessions_of(facts.store, facts.session, event.context.get("session_id")), calls)


def sessions_of(store: Store, session: str | None, session_id: object) -> list[str]:
    """The names under which a grant for this session may be kept."""
    names = [session, None if session_id is None else any_owners_session(store, session_id)]
    return [name for name in names if name is not None]


def rules_that_ask(decision: Decision) -> list[str]:
    return list(decision.asking or (str(decision.rule_id),))


def any_owners_session(store: Store, session_id: object) -> str:
    return store.tag("granted session", str(session_id))


def from_request(store: Store, tx: Transaction, request: Request, kind: str, by: str, seconds: float | None) -> None:
    session = request.session if seconds is None else None
    if kind == "call":
        classes = details_of(request).event.additions.classes
        give(tx, None, request.tool, for_grant(store, request.fingerprint, classes), session, by, seconds)
    else:
        # Only the rule that the approver was shown.
        give(tx, request.rule_id, None, None, session, by, seconds)


def give(
    tx: Transaction,
    rule_id: str | None,
    tool: str | None,
    call: str | None,
    session: str | None,
    by: str,
    seconds: float | None,
) -> StoredGrant:
    if session is None and seconds is None:
        raise ValueError("a grant needs an end: give a duration, or use it in a run that has a session_id")
    expires_at = None if seconds is None else now() + round(seconds * 1e6)
    grant = StoredGrant(secrets.token_hex(8), rule_id, tool, call, session, by, now(), expires_at)
    grants.add(tx, grant)
    body: dict[str, object] = {
        "by": by,
        "for_one_session": session is not None,
        "expires_at": expires_at and as_text(expires_at),
    }
    _record(tx, grant.id, "granted", tool, rule_id, body)
    return grant


def revoke(tx: Transaction, grant_id: str, by: str) -> bool:
    if removed := grants.remove(tx, grant_id):
        _record(tx, grant_id, "revoked", None, None, {"by": by})
    return removed


def _record(
    tx: Transaction, grant_id: str, did: str, tool: str | None, rule_id: str | None, body: dict[str, object]
) -> None:
    records.lock_lane(tx, 0)
    records.append(
        tx, 0, Entry("", f"grant {grant_id} {did}", "grant", tool, did, rule_id, body | {"grant_id": grant_id})
    )
