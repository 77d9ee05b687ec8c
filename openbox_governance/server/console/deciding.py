"""The page of one request, and the forms that decide it."""

import json
from dataclasses import dataclass, field
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...approvals import NotQualified, NotWaiting
from ...audit.requests import has_receipt
from ...store import approvals
from .. import review
from ..bodies import validated
from ..models import DecisionBody, DecisionPath
from ..review import EVERYONE
from ..routing import read_path
from ..service import Refused
from . import edits
from .cards import Card, cards_of
from .inbox import revisions_shown
from .visits import Visit, signed_in
from .voters import Voter

_GRANTS: dict[str, dict[str, object]] = {
    "": {},
    "call-session": {"grant": "call"},
    "call-hour": {"grant": "call", "duration": 3600},
    "rule-session": {"grant": "rule"},
    "rule-hour": {"grant": "rule", "duration": 3600},
}


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a form decided nothing, with what of it can be shown again, and the field that is at fault."""

    problem: str = ""
    kept: dict[str, str] = field(default_factory=dict)
    at_field: str = ""


@signed_in(*EVERYONE)
def request_page(visit: Visit) -> Response:
    return _page(visit, _card(visit), 200, Failure())


@signed_in("approver")
def decide(visit: Visit) -> Response:
    path = read_path(DecisionPath, visit.request)
    said = {name: text for name, text in visit.form.items() if name not in ("csrf", "back")}
    receipt = visit.service.store.tag("form", visit.user.name, path.id, path.decision, json.dumps(said, sort_keys=True))
    try:
        review.decide(visit.service, visit.user, path, _decision(visit, path), receipt)
    except (Refused, NotWaiting, NotQualified, edits.Mistyped) as fault:
        card = _card(visit)
        with visit.service.store.read() as tx:
            is_repeat = (request := approvals.find(tx, path.id)) is not None and has_receipt(tx, request, receipt)
        if not is_repeat:
            return _refusal(visit, card, fault)
    back = urlencode({"back": _way_back(visit)}) if _way_back(visit) != "/" else ""
    return RedirectResponse(f"/requests/{path.id}?{back}".removesuffix("?"), 303)


def _decision(visit: Visit, path: DecisionPath) -> DecisionBody:
    form = visit.form
    given: dict[str, object] = {"reason": form.get("reason", "").strip() or None}
    if path.decision == "approve":
        if (grant := _GRANTS.get(form.get("grant", ""))) is None:
            raise Refused(400, "bad_request", "That is not a kind of grant.")
        given |= grant | {"revision": _revision(visit)}
        # The fields mean something only beside the values that the form showed. Any other revision is refused.
        asked = visit.service.approvals.find(path.id)
        if asked and asked.revision != given["revision"]:
            raise NotWaiting("The request has been edited.")
        if asked and (args := edits.edited(asked.args, form)) is not None:
            given["args"] = args
    return validated(DecisionBody, given)


def _revision(visit: Visit) -> int:
    text = visit.form.get("revision") or "0"
    if not text.isdecimal() or len(text) > 9:
        raise Refused(400, "bad_request", "This form is damaged. Load the page again.")
    return int(text)


def _refusal(visit: Visit, card: Card, fault: Exception) -> Response:
    problem, kept = str(fault), visit.form
    status = fault.status if isinstance(fault, Refused) else 403 if isinstance(fault, NotQualified) else 400
    if not card.is_waiting:
        rejecters = [each.by for each in card.past.decisions if each.decision == "rejected"]
        is_own = visit.user.name in (card.approvers if card.was_approved else rejecters)
        why = "Your earlier decision stands" if is_own else "The request was no longer waiting"
        status, problem = 409, f"This did not count. {why}."
    elif isinstance(fault, NotWaiting):
        status = 409
        if (kept.get("revision") or "0") != str(card.revision):
            kept = {"reason": kept.get("reason", "")}
            problem = (
                f"This did not count, because {card.editor} changed the values first. Read them, and decide again."
            )
    elif isinstance(fault, edits.Mistyped):
        problem = f"Nothing was approved: {problem}"
    return _page(visit, card, status, Failure(problem, kept, fault.field if isinstance(fault, edits.Mistyped) else ""))


def _card(visit: Visit) -> Card:
    approval_id = visit.request.path_params["id"]
    if not approval_id.isalnum() or not (found := cards_of(visit, [approval_id], Voter(visit))):
        raise Refused(404, "not_found", "There is no such request. It may have been erased, or be on another server.")
    return found[approval_id]


def _way_back(visit: Visit) -> str:
    """The place in the inbox that the reader came from."""
    back = visit.form.get("back") or visit.request.query_params.get("back", "")
    return back if back.startswith(("/?", "/#")) and back.isprintable() and len(back) < 4000 else "/"


def _page(visit: Visit, card: Card, status: int, failure: Failure) -> Response:
    seen = revisions_shown(visit).get(card.id)
    return visit.page("request", status, card=card, seen=seen, failure=failure, back=_way_back(visit))


ROUTES = [
    Route("/requests/{id}", request_page),
    Route("/approvals/{id}/{decision}", decide, methods=["POST"]),
]
