"""The console's pages and forms."""

from typing import Any

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...audit import head
from ...audit.tally import RECENT, verdicts_by_rule
from .. import review
from ..bodies import parse_object
from ..review import READERS
from ..service import Refused
from .visits import Visit, sign_in, sign_out, signed_in

_GRANTS: dict[str, dict[str, Any]] = {
    "": {},
    "call-session": {"grant": "call"},
    "call-hour": {"grant": "call", "duration": 3600},
    "rule-session": {"grant": "rule"},
    "rule-hour": {"grant": "rule", "duration": 3600},
}


@signed_in(*READERS)
def inbox(visit: Visit) -> Response:
    waiting = review.waiting(visit.service, visit.key)
    return visit.page(
        "inbox", waiting=waiting[: review.PAGE], total=len(waiting), grants=visit.service.approvals.grants()
    )


@signed_in("approver")
def decide(visit: Visit) -> Response:
    form, named = visit.form, visit.request.path_params
    given: dict[str, Any] = {"reason": form.get("reason")}
    if named["decision"] == "approve":
        if (grant := _GRANTS.get(form.get("grant", ""))) is None:
            raise Refused(400, "bad_request", "That is not a kind of grant.")
        given |= grant | ({"args": parse_object(form["args"].encode())} if "args" in form else {})
    review.decide(visit.service, visit.key, named["id"], named["decision"], given)
    return RedirectResponse("/", 303)


@signed_in("approver")
def revoke(visit: Visit) -> Response:
    visit.service.approvals.revoke(visit.request.path_params["id"], by=visit.key.name)
    return RedirectResponse("/", 303)


@signed_in(*READERS)
def runs(visit: Visit) -> Response:
    found, after = review.runs_page(visit.service, visit.request.query_params)
    older = after and f"?{visit.request.url.include_query_params(after=after).query}"
    return visit.page("runs", runs=found, older=older, query=visit.request.query_params)


@signed_in(*READERS)
def run(visit: Visit) -> Response:
    return visit.page("run", tree=review.one_run(visit.service, visit.request.path_params["id"]))


@signed_in("approver")
def stop(visit: Visit) -> Response:
    run_id = review.one_run(visit.service, visit.request.path_params["id"]).run.run_id
    review.stop(visit.service, visit.key, run_id, visit.form.get("reason"))
    return RedirectResponse(visit.request.url.path.removesuffix("/stop"), 303)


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
    Route("/", inbox),
    Route("/sign-in", sign_in, methods=["POST"]),
    Route("/sign-out", sign_out, methods=["POST"]),
    Route("/approvals/{id}/{decision}", decide, methods=["POST"]),
    Route("/grants/{id}/revoke", revoke, methods=["POST"]),
    Route("/runs", runs),
    Route("/runs/{id}", run),
    Route("/runs/{id}/stop", stop, methods=["POST"]),
    Route("/overview", overview, methods=["GET", "POST"]),
]
