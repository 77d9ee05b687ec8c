"""What people ask of the server, whether through the JSON routes or the console."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import QueryParams

from ..approvals import Approval, NotWaiting
from ..audit import AuditError, RunSummary, RunTree, list_runs, read_filter, run_tree
from ..store import approvals
from ..store.keys import Key
from .service import Refused, Service

PAGE = 50
READERS = ("approver", "auditor")
_DECISION_FIELDS = {"approve": {"reason", "args", "grant", "duration"}, "reject": {"reason"}}


def waiting(service: Service, key: Key) -> list[Approval]:
    """Real values are for those who must decide. An auditor has the masked record."""
    pending = service.approvals.pending()
    if key.role == "approver":
        return pending
    return [
        dataclasses.replace(request, args={}, prompt=None, context={}, origins=(), can_edit=False)
        for request in pending
    ]


def decide(service: Service, key: Key, approval_id: str, decision: str, given: Mapping[str, Any]) -> None:
    """The record names the key that decided, so nobody can decide in another's name."""
    if decision not in _DECISION_FIELDS:
        raise Refused(404, "not_found", "A request can be approved or rejected.")
    if unknown := given.keys() - _DECISION_FIELDS[decision]:
        raise Refused(400, "bad_request", f"{decision} takes no {min(unknown)!r}.")
    kinds: dict[str, Any] = {"reason": str, "args": dict, "grant": str, "duration": int | float}
    if wrong := [name for name, value in given.items() if value is not None and not isinstance(value, kinds[name])]:
        raise Refused(400, "bad_request", f"{wrong[0]!r} has the wrong type.")
    with service.store.read() as tx:
        if not approval_id.isalnum() or approvals.find(tx, approval_id) is None:
            raise Refused(404, "not_found", "There is no such request.")
    try:
        getattr(service.approvals, decision)(approval_id, by=key.name, **given)
    except ValueError as fault:
        raise Refused(400, "bad_request", f"It was not decided: {fault}.") from None


def runs_page(service: Service, query: QueryParams) -> tuple[list[RunSummary], str | None]:
    """The runs, and what to pass as `after` for the next page."""
    if not all(value.isprintable() for _, value in query.multi_items()):
        raise Refused(400, "bad_request", "A filter must be printable text.")
    many = {name: [value for value in query.getlist(name) if value] for name in ("tool", "verdict", "context")}
    try:
        wanted = read_filter(query.get("since") or None, query.get("until") or None, *many.values())
        found = list(itertools.islice(list_runs(service.store, wanted, query.get("after") or None), PAGE + 1))
    except AuditError as fault:
        raise Refused(400, "bad_request", _without_address(service, fault)) from None
    return found[:PAGE], found[PAGE - 1].run_id if len(found) > PAGE else None


def one_run(service: Service, run_id: str) -> RunTree:
    if not run_id.isprintable():
        raise Refused(404, "not_found", "There is no such run.")
    try:
        return run_tree(service.store, run_id)
    except AuditError as fault:
        raise Refused(404, "not_found", _without_address(service, fault)) from None


def stop(service: Service, key: Key, run_id: str, reason: Any) -> str:
    """Returns the run's whole id."""
    if not isinstance(reason, str | None):
        raise Refused(400, "bad_request", "'reason' must be text.")
    run_id = one_run(service, run_id).run.run_id
    try:
        service.approvals.cancel(run_id, by=key.name, reason=reason)
    except NotWaiting:
        raise NotWaiting("This run has already ended.") from None
    return run_id


def _without_address(service: Service, fault: Exception) -> str:
    return str(fault).replace(service.store.where, "this server")
