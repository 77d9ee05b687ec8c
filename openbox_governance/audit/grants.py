"""The grants in force, with what tells one from another. Their values are the record's, so they are masked."""

from dataclasses import dataclass
from typing import Any

from ..store import Store, approvals, grants, records, runs
from ..store.damage import unless_damaged
from ..store.grants import StoredGrant
from . import reading
from .requests import is_sound, past_request

_GIVERS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Giving:
    """One person's part in a grant. `agent` is the only identity that it holds for, or "" for all embedded agents."""

    by: str
    at: int
    expires_at: int | None
    # None if it holds for any agent, or if `is_for_one_key` and the request that named the key is gone.
    agent: str | None
    is_for_one_key: bool
    request_id: str | None


@dataclass(frozen=True, slots=True)
class Source:
    """The request that a grant was given with."""

    identity: str
    tool: str
    args: Any
    session_id: Any


@dataclass(frozen=True, slots=True)
class GrantInForce:
    """A mark is the start of a keyed hash. It differs between two calls or sessions that the masks make look alike."""

    id: str
    rule_id: str | None
    tool: str | None
    call_mark: str | None
    session_mark: str | None
    # The latest ones, newest first.
    givings: list[Giving]
    earlier_givings: int
    expires_at: int | None
    source: Source | None


def list_grants(store: Store, before: tuple[int, str], limit: int) -> tuple[list[GrantInForce], tuple[int, str] | None]:
    """Those given last come first. The second value is the `before` of the next page, if there is one."""
    with store.read() as tx:
        latest = grants.newest_first(tx, before, limit + 1)
        rows = [grants.rows_of(tx, row.public_id) or [row] for row in latest[:limit]]
    after = (latest[limit - 1].granted_at, latest[limit - 1].id) if len(latest) > limit else None
    return [_in_force(store, same) for same in rows], after


def _in_force(store: Store, rows: list[StoredGrant]) -> GrantInForce:
    (grant,), shown = grants.joined(rows), rows[::-1][:_GIVERS_SHOWN]
    sources = (_source(store, row.request_id) for row in shown if row.request_id)
    marks = (mark and mark[:8] for mark in (grant.fingerprint, grant.shared_session or grant.session))
    givings = [_giving(store, row) for row in shown]
    rest = (givings, len(rows) - len(shown), grant.expires_at, next(filter(None, sources), None))
    return GrantInForce(grant.id, grant.rule_id, grant.tool, next(marks), next(marks), *rest)


def _giving(store: Store, row: StoredGrant) -> Giving:
    request = run = None
    with unless_damaged(), store.read() as tx:
        request = approvals.find(tx, row.request_id) if row.request_id else None
        run = runs.find(tx, request.run_id) if request else None
    # A session's name under one key differs from the name that it has under any key.
    is_for_one_key = row.session is not None and row.session != row.shared_session
    agent = runs.key_name(run.owner) if run and is_for_one_key else None
    return Giving(
        row.granted_by, row.granted_at, row.expires_at, agent, is_for_one_key, request.id if request else None
    )


def _source(store: Store, request_id: str) -> Source | None:
    with unless_damaged(), store.read() as tx:
        if (request := approvals.find(tx, request_id)) and is_sound(tx, request):
            kept = records.of_activity(tx, request.run_id, request.activity_id)
            asked = (reading.event_of(each) for each in kept if each.body.get("approval_id") == request.id)
            context = next(filter(None, (event.context for event in asked)), {})
            return Source(request.identity, request.tool, past_request(tx, request).args, context.get("session_id"))
    return None
