"""Grants: a yes that was given before the question."""

import secrets
from typing import Any

from ..policy import Decision
from ..store import Store, Transaction, grants, records
from ..store.approvals import Request
from ..store.clock import as_text, now
from ..store.grants import StoredGrant
from ..store.records import Entry
from .family import Family


def covering(family: Family, context: dict[str, Any], decision: Decision, call: str) -> list[StoredGrant]:
    """The grants that answer for this call: one for the call itself, or one for each rule that asks. Or none."""
    given = usable(family.store, family.tx, family.session, context.get("session_id"))
    if exact := [grant for grant in given if grant.fingerprint == call]:
        return exact[:1]
    by_rule = {grant.rule_id: grant for grant in given if grant.rule_id is not None}
    asking = rules_that_ask(decision)
    return [by_rule[rule] for rule in asking] if all(rule in by_rule for rule in asking) else []


def usable(store: Store, tx: Transaction, session: str | None, session_id: Any) -> list[StoredGrant]:
    sessions = {None, session, None if session_id is None else any_owners_session(store, session_id)}
    return [grant for grant in grants.in_force(tx) if grant.session in sessions]


def rules_that_ask(decision: Decision) -> list[str]:
    return list(decision.asking or (str(decision.rule_id),))


def any_owners_session(store: Store, session_id: Any) -> str:
    return store.tag("granted session", str(session_id))


def from_request(tx: Transaction, request: Request, kind: str, by: str, seconds: float | None) -> None:
    session = request.session if seconds is None else None
    if kind == "call":
        give(tx, None, request.tool, request.fingerprint, session, by, seconds)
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
    body = {"by": by, "for_one_session": session is not None, "expires_at": expires_at and as_text(expires_at)}
    _record(tx, grant.id, "granted", tool, rule_id, body)
    return grant


def revoke(tx: Transaction, grant_id: str, by: str) -> bool:
    if removed := grants.remove(tx, grant_id):
        _record(tx, grant_id, "revoked", None, None, {"by": by})
    return removed


def _record(tx: Transaction, grant_id: str, did: str, tool: str | None, rule_id: str | None, body: Any) -> None:
    records.lock_lane(tx, 0)
    records.append(
        tx, 0, Entry("", f"grant {grant_id} {did}", "grant", tool, did, rule_id, body | {"grant_id": grant_id})
    )
