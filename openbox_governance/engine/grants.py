"""A grant approves matching calls ahead of time, so that nobody is asked."""

import itertools
import json
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..policy import Decision, Quorum
from ..policy.people import Person, plain_name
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
    unanswered: list[Quorum]


class Session(NamedTuple):
    """The name of the session in which a grant holds, and that session's name under any key."""

    name: str
    shared: str


def covering(evaluation: Evaluation, subject: Subject, asking: Sequence[Quorum]) -> Cover:
    """A grant answers its own rule, or every rule if it is for the call, but only one that its giver could alone."""
    usable = _usable_for(evaluation, subject) if asking else []
    exact = [] if subject.opaque or subject.unknown else _for_a_call(usable)
    cover = Cover([], [])
    for quorum in asking:
        candidates = [*exact, *(grant for grant in usable if grant.rule_id == quorum.rule_id)]
        grant = next((each for each in candidates if quorum.why_not_alone(_giver(each)) is None), None)
        if grant is None:
            cover.unanswered.append(quorum)
        elif grant not in cover.given:
            cover.given.append(grant)
    return cover


def granted(evaluation: Evaluation, asking: Decision, given: list[StoredGrant]) -> Decision:
    """The decision once these grants have answered every rule that asks."""
    evaluation.noted |= as_recorded(given) | {"answered": rules_that_ask(asking)}
    return replace(asking, verdict="allow", reason=f"Granted by {given[0].granted_by}.")


def why_not_covered(evaluation: Evaluation, subject: Subject, unanswered: Sequence[Quorum]) -> str | None:
    """A sentence for the approver, if a grant looks as if it should have covered this call."""
    why = cannot_be_granted(subject.opaque, subject.unknown)
    if not why and all(quorum.is_open for quorum in unanswered):
        return None
    usable = _usable_for(evaluation, subject)
    if why and _for_a_call(usable):
        return f"The grant for this call does not apply: {why}"
    for quorum, grant in itertools.product(unanswered, usable):
        if grant.rule_id in (None, quorum.rule_id):
            # The record keeps this sentence, and the giver's name would show whom the context excludes.
            return f'A grant does not count, as its giver could not satisfy "{quorum.rule_id}" alone.'
    return None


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
    return {"grants": [{"id": grant.public_id, "by": grant.granted_by} for grant in given]} if given else {}


def _giver(grant: StoredGrant) -> Person:
    return Person.known_by(grant.granted_by, json.loads(grant.credentials or "{}"))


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


def quorums_of(decision: Decision) -> tuple[Quorum, ...]:
    """Of a decision that asks. It is never empty, so that no call can pass for want of a rule to satisfy."""
    return decision.quorums or (Quorum(str(decision.rule_id), decision.reason),)


def rules_that_ask(decision: Decision) -> list[str]:
    return [quorum.rule_id for quorum in quorums_of(decision)]


def any_owners_session(store: Store, session_id: object) -> str:
    return store.tag("granted session", str(session_id))


def from_request(store: Store, tx: Transaction, request: Request, kind: str, by: Person, seconds: float | None) -> None:
    event = details_of(request).event
    session = None
    if seconds is None and request.session is not None:
        session = Session(request.session, any_owners_session(store, event.context.get("session_id")))
    if kind == "call":
        call = for_grant(store, request.fingerprint, event.additions.classes)
        give(tx, None, request.tool, call, session, by, seconds, request.id)
    else:
        # Only the rule that the approver was shown.
        give(tx, request.rule_id, None, None, session, by, seconds, request.id)


def give(
    tx: Transaction,
    rule_id: str | None,
    tool: str | None,
    call: str | None,
    session: Session | None,
    by: Person,
    seconds: float | None,
    request_id: str | None = None,
) -> StoredGrant:
    """If the same thing has been granted already, this joins that grant under its id.

    Each giver keeps a row, with an end of their own, since what a grant counts for depends on who gave it.
    """
    if session is None and seconds is None:
        raise ValueError("a grant needs an end: give a duration, or use it in a run that has a session_id")
    records.lock_lane(tx, 0)
    name, shared = session or (None, None)
    expires_at = None if seconds is None else now() + round(seconds * 1e6)
    credentials = by.credentials()
    known = json.dumps(credentials) if credentials else None
    covers = (rule_id, tool, call, name)
    grant = StoredGrant(secrets.token_hex(8), *covers, by.name, now(), expires_at, shared, known, request_id)
    if same := grants.covering_the_same(tx, grant):
        grant = replace(grant, id=f"{same[0].public_id}.{grant.id}")
    giver = (plain_name(by.name), known, name)
    own = [each for each in same if (plain_name(each.granted_by), each.credentials, each.session) == giver]
    if all(each.end < grant.end for each in own):
        grants.add(tx, grant)
    body: dict[str, object] = {
        "by": by.name,
        **credentials,
        "for_one_session": session is not None,
        "expires_at": expires_at and as_text(expires_at),
    }
    _record(tx, grant.public_id, "granted", tool, rule_id, body)
    return grants.joined([*same, grant])[0]


def revoke(tx: Transaction, grant_id: str, by: str) -> bool:
    """Any other grant of the same thing ends too. A format-1 store may hold several."""
    records.lock_lane(tx, 0)
    named = grants.with_id(tx, grant_id) if grant_id.isalnum() else []
    ended = {each.id: each for each in named}
    for each in named:
        ended |= {same.id: same for same in grants.covering_the_same(tx, each)}
    for row_id in ended:
        grants.remove(tx, row_id)
    for public_id in dict.fromkeys(each.public_id for each in ended.values()):
        _record(tx, public_id, "revoked", None, None, {"by": by})
    return bool(ended)


def _record(
    tx: Transaction, grant_id: str, did: str, tool: str | None, rule_id: str | None, body: dict[str, object]
) -> None:
    records.append(
        tx, 0, Entry("", f"grant {grant_id} {did}", "grant", tool, did, rule_id, body | {"grant_id": grant_id})
    )
