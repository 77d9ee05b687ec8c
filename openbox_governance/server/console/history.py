"""The history of decisions."""

import re
from dataclasses import dataclass, replace

from starlette.responses import Response
from starlette.routing import Route

from ...audit import AuditError, read_filter
from ...audit.decisions import DECISIONS, Decided, DecisionsPage, list_decisions
from ...store.by_time import Position
from ...store.runs import NO_LIMIT
from ..review import EVERYONE
from .excerpts import Excerpt, excerpt_of
from .visits import Visit, signed_in

PAGE = 30
_FILTERS = ("person", "decision", "since", "until")


@dataclass(frozen=True, slots=True)
class _Row:
    decided: Decided
    args: Excerpt | None


@signed_in(*EVERYONE)
def history(visit: Visit) -> Response:
    typed = {name: visit.request.query_params.get(name, "").strip() for name in _FILTERS}
    found, problem = DecisionsPage([], None), None
    try:
        found = _search(visit, typed)
    except AuditError as fault:
        problem = str(fault)
    return visit.page(
        "history",
        400 if problem else 200,
        rows=[_row(visit, decided) for decided in found.decisions],
        after=found.after and f"{found.after.at}-{found.after.id}",
        searched_to=found.after.at if found.after and len(found.decisions) < PAGE else None,
        typed=typed,
        problem=problem,
    )


def _search(visit: Visit, typed: dict[str, str]) -> DecisionsPage:
    if (decision := typed["decision"] or None) and decision not in DECISIONS:
        raise AuditError(f"That is not a decision. Use one of: {', '.join(DECISIONS)}.")
    period = read_filter(typed["since"] or None, typed["until"] or None)
    before = Position(NO_LIMIT if period.until is None else period.until, 0)
    if after := visit.request.query_params.get("after"):
        if not (place := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", after)):
            raise AuditError("This address names no page of the history. Start again from the newest decisions.")
        before = min(before, Position(int(place[1]), int(place[2])))
    store, since = visit.service.store, period.since or 0
    return list_decisions(store, person=typed["person"], decision=decision, since=since, before=before, limit=PAGE)


def _row(visit: Visit, decided: Decided) -> _Row:
    request = decided.request
    if visit.sees_content:
        # The request holds the values of its last edit, which a void vote was not for.
        return _Row(decided, excerpt_of(request.args, 3, 48) if request and not decided.is_void else None)
    request = request and replace(request, args=None, reason="", detail=None, decisions=())
    return _Row(replace(decided, reason=None, request=request), None)


ROUTES = [Route("/history", history)]
