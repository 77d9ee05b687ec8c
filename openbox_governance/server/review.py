"""What approvers and auditors can do, shared by the JSON routes and the console."""

import dataclasses
import itertools
import logging

from ..approvals import Approval, NotWaiting
from ..approvals.desk import ReceiptedApprovals
from ..audit import AuditError, Filter, RunSummary, RunTree, list_runs, read_filter, run_tree
from ..audit.filters import SHADOW_VERDICTS
from ..audit.listing import find_run
from ..store import approvals, runs
from .models import ApprovalsQuery, DecisionBody, DecisionPath, RunsQuery
from .service import Refused, Service
from .users import User, with_key_names

PAGE = 50
# Who may read what agents and people wrote. A viewer sees only names, verdicts, counts and times.
READERS = ("approver", "auditor")
EVERYONE = (*READERS, "viewer")

log = logging.getLogger("openbox_governance")


def waiting(service: Service, user: User, query: ApprovalsQuery) -> list[Approval]:
    """The pending requests. Only an approver sees their real values; an auditor can read the masked record."""
    try:
        pending = service.approvals.pending(limit=query.limit, after=query.after)
    except ValueError as fault:
        raise Refused(400, "bad_request", f"The requests were not listed: {fault}.") from None
    if user.role == "approver":
        return pending
    with service.store.read() as tx:
        return [_without_values(request, runs.find(tx, request.run_id)) for request in pending]


def _without_values(request: Approval, run: runs.Run | None) -> Approval:
    request = dataclasses.replace(request, agent_name=run.agent if run else "")  # the run's row has it masked
    # Who may approve shows whom the context excludes.
    rules = tuple(dataclasses.replace(rule, may_approve=()) for rule in request.rules)
    return dataclasses.replace(
        request, args={}, original_args=None, prompt=None, context={}, origins=(), can_edit=False, rules=rules
    )


def decide(
    service: Service, user: User, path: DecisionPath, body: DecisionBody, receipt: str | None = None
) -> Approval | None:
    """Vote in the user's own name, so that nobody can decide in another's. Returns the request if it still waits."""
    given = {name: getattr(body, name) for name in body.model_fields_set}
    if path.decision == "reject" and (extra := given.keys() - {"reason"}):
        raise Refused(400, "bad_request", f"reject takes no {min(extra)!r}.")
    with service.store.read() as tx:
        if not path.id.isalnum() or approvals.find(tx, path.id) is None:
            raise Refused(404, "not_found", "There is no such request.")
        person = with_key_names(tx, user.person)
    asked = service.approvals.find(path.id) if person.has_address and path.decision == "approve" else None
    vote = getattr(ReceiptedApprovals(service.approvals, receipt), path.decision)
    try:
        still_waiting: Approval | None = vote(path.id, by=person, **given)
    except ValueError as fault:
        raise Refused(400, "bad_request", f"It was not decided: {str(fault).rstrip('.')}.") from None
    for rule in asked.rules if asked else ():
        if rule.excludes_by_name:
            log.warning(
                'Rule "%s" excludes a name that is not an email address, so the yes on request %s may be that '
                'person\'s. Make its "not" give the address that they sign in with.',
                rule.rule_id,
                path.id,
            )
    return still_waiting


def runs_filter(query: RunsQuery) -> Filter:
    shadows = [verdict for verdict in query.shadow if verdict.strip().lower() != "any"]
    try:
        return read_filter(
            query.since,
            query.until,
            query.tool,
            query.verdict,
            query.context,
            identity=query.identity,
            rules=query.rule,
            shadow_verdicts=SHADOW_VERDICTS if len(shadows) < len(query.shadow) else shadows,
            statuses=query.status,
        )
    except AuditError as fault:
        raise Refused(400, "bad_request", str(fault)) from None


def runs_page(service: Service, query: RunsQuery) -> tuple[list[RunSummary], str | None]:
    """The runs, and what to pass as `after` for the next page."""
    try:
        found = list(itertools.islice(list_runs(service.store, runs_filter(query), query.after), PAGE + 1))
    except AuditError as fault:
        raise Refused(400, "bad_request", _without_address(service, fault)) from None
    return found[:PAGE], found[PAGE - 1].run_id if len(found) > PAGE else None


def run_row(service: Service, run_id: str) -> runs.Run:
    """The run whose id starts with `run_id`."""
    if not run_id.isprintable():
        raise Refused(404, "not_found", "There is no such run.")
    try:
        with service.store.read() as tx:
            return find_run(tx, run_id)
    except AuditError as fault:
        raise Refused(404, "not_found", _without_address(service, fault)) from None


def one_run(service: Service, run_id: str) -> RunTree:
    return run_tree(service.store, run_row(service, run_id).run_id)


def stop(service: Service, user: User, run_id: str, reason: str | None) -> str:
    """Halt the run whose id starts with `run_id`, and return its whole id."""
    run_id = run_row(service, run_id).run_id
    try:
        service.approvals.cancel(run_id, by=user.name, reason=reason)
    except NotWaiting:
        raise NotWaiting("This run has already ended.") from None
    return run_id


def _without_address(service: Service, fault: Exception) -> str:
    return str(fault).replace(service.store.where, "this server")
