"""The inbox, and the forms that decide a request."""

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...approvals.views import grant_of
from ...protocol.values import JsonObject
from ...store import approvals, grants
from .. import review
from ..bodies import parse_object, validated
from ..models import ApprovalsQuery, DecisionBody, DecisionPath
from ..review import READERS
from ..routing import read_path
from ..service import Refused
from .pages import digest_of
from .visits import Visit, signed_in

_GRANTS: dict[str, dict[str, object]] = {
    "": {},
    "call-session": {"grant": "call"},
    "call-hour": {"grant": "call", "duration": 3600},
    "rule-session": {"grant": "rule"},
    "rule-hour": {"grant": "rule", "duration": 3600},
}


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


ROUTES = [
    Route("/approvals/{id}/{decision}", decide, methods=["POST"]),
]
