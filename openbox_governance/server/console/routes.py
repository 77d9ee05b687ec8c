"""The console's pages and forms."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ...approvals.views import grant_of
from ...audit import head
from ...audit.summary import RECENT, verdicts_by_rule
from ...protocol.values import JsonObject
from ...store import approvals, grants
from .. import review
from ..bodies import parse_object, validated
from ..models import ApprovalsQuery, DecisionBody, DecisionPath, RunsQuery
from ..review import READERS
from ..routing import ApiRoute, read_path, read_query
from ..service import Refused, service_of
from . import sign_in
from .pages import digest_of, run_link
from .visits import COOKIE, Visit, signed_in

_ALIVE = "hello world"
_GRANTS: dict[str, dict[str, object]] = {
    "": {},
    "call-session": {"grant": "call"},
    "call-hour": {"grant": "call", "duration": 3600},
    "rule-session": {"grant": "rule"},
    "rule-hour": {"grant": "rule", "duration": 3600},
}


async def front_door(request: Request) -> Response:
    """The protocol's health check, which answers like /health. A browser gets the console instead."""
    headers = request.headers
    if "text/html" in headers.get("accept", "") or "x-shown" in headers or COOKIE in request.cookies:
        return await inbox(request)
    await service_of(request).check_health()
    return PlainTextResponse(_ALIVE, headers={"cache-control": "no-store"})


@signed_in(*READERS)
def inbox(visit: Visit) -> Response:
    waiting = review.waiting(visit.service, visit.user, ApprovalsQuery(limit=review.PAGE, after=None))
    # A page that refreshes itself names the cards that it has, and gets only an empty marker for each.
    shown = visit.request.headers.get("x-shown", "").split()
    with visit.service.store.read() as tx:
        total = approvals.count_pending(tx) if len(waiting) == review.PAGE else len(waiting)
        given = [grant_of(kept) for kept in grants.in_force(tx, review.PAGE)]
        has_more = len(grants.in_force(tx, review.PAGE + 1)) > len(given)
    return visit.page("inbox", waiting=waiting, total=total, shown=shown, grants=given, has_more_grants=has_more)


@signed_in("approver")
def decide(visit: Visit) -> Response:
    form, path = visit.form, read_path(DecisionPath, visit.request)
    given: dict[str, object] = {"reason": form.get("reason") or None}
    if path.decision == "approve":
        if (grant := _GRANTS.get(form.get("grant", ""))) is None:
            raise Refused(400, "bad_request", "That is not a kind of grant.")
        given |= grant
        if (revision := form.get("revision", "0")).isdecimal() and len(revision) < 10:
            given["revision"] = int(revision)
        if "args" in form and digest_of(form["args"]) != form.get("unedited"):
            given["args"] = _edited(form["args"])
    review.decide(visit.service, visit.user, path, validated(DecisionBody, given))
    return RedirectResponse("/", 303)


def _edited(text: str) -> JsonObject:
    try:
        return parse_object(text.encode())
    except Refused as fault:
        why = str(fault).replace("The body", "The edit")
        raise Refused(400, fault.code, f"{why} Nothing was approved, and the request still waits.") from None


@signed_in("approver")
def revoke(visit: Visit) -> Response:
    visit.service.approvals.revoke(visit.request.path_params["id"], by=visit.user.name)
    return RedirectResponse("/", 303)


@signed_in(*READERS)
def runs(visit: Visit) -> Response:
    found, after = review.runs_page(visit.service, read_query(RunsQuery, visit.request.query_params))
    older = after and f"?{visit.request.url.include_query_params(after=after).query}"
    return visit.page("runs", runs=found, older=older, query=visit.request.query_params)


@signed_in(*READERS)
def run(visit: Visit) -> Response:
    return visit.page("run", tree=review.one_run(visit.service, visit.request.query_params.get("id", "")))


@signed_in("approver")
def stop(visit: Visit) -> Response:
    found = review.one_run(visit.service, visit.request.query_params.get("id", "")).run
    if found.ended_at:
        raise Refused(409, "not_waiting", "This run has already ended.")
    review.stop(visit.service, visit.user, found.run_id, visit.form.get("reason") or None)
    return RedirectResponse(run_link(found.run_id), 303)


@signed_in(*READERS)
def overview(visit: Visit) -> Response:
    service = visit.service
    service.chain.check(again=visit.request.method == "POST")
    if visit.request.method == "POST":
        return RedirectResponse("/overview", 303)
    tally = verdicts_by_rule(service.store)
    most = max((counts.total() for _, counts in tally), default=1)
    return visit.page("overview", tally=tally, most=most, recent=RECENT, chain=service.chain, head=head(service.store))


ROUTES = [
    ApiRoute("GET", "/", front_door, (), "The server is up.", reply=_ALIVE),
    *sign_in.ROUTES,
    Route("/approvals/{id}/{decision}", decide, methods=["POST"]),
    Route("/grants/{id}/revoke", revoke, methods=["POST"]),
    Route("/runs", runs),
    Route("/runs/timeline", run),
    Route("/runs/stop", stop, methods=["POST"]),
    Route("/overview", overview, methods=["GET", "POST"]),
]
