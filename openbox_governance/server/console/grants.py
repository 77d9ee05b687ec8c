"""The grants in force, and the form that revokes one."""

import re
from dataclasses import replace

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...approvals import NotWaiting
from ...audit.grants import list_grants
from ...store import damage
from ...store.records import Record
from ...store.runs import NO_LIMIT
from ..review import EVERYONE
from ..service import Refused
from .excerpts import excerpt_of
from .visits import Visit, signed_in

PAGE = 20
_PLACE = re.compile(r"([0-9]{1,18})-([0-9a-f.]{1,40})")


@signed_in(*EVERYONE)
def grants(visit: Visit) -> Response:
    query = visit.request.query_params
    place = _PLACE.fullmatch(query.get("after", ""))
    if query.get("after") and not place:
        raise Refused(400, "bad_request", "This address names no page of grants. Start again from the first page.")
    found, after = list_grants(visit.service.store, (int(place[1]), place[2]) if place else (NO_LIMIT, ""), PAGE)
    if not visit.sees_content:
        found = [replace(it, source=it.source and replace(it.source, args=None, session_id=None)) for it in found]
    return visit.page(
        "grants",
        grants=[(grant, excerpt_of(grant.source and grant.source.args, 6, 90)) for grant in found],
        after=after and f"{after[0]}-{after[1]}",
        revoked=_revocation(visit, query.get("revoked", "")),
    )


@signed_in("approver")
def revoke(visit: Visit) -> Response:
    grant_id = visit.request.path_params["id"]
    try:
        visit.service.approvals.revoke(grant_id, by=visit.user.name)
    except NotWaiting:
        # A second tap, or a colleague, has done what was asked for.
        if _revocation(visit, grant_id) is None:
            raise Refused(404, "not_found", "There is no such grant.") from None
    page = f"&after={after}" if _PLACE.fullmatch(after := visit.form.get("after", "")) else ""
    return RedirectResponse(f"/grants?revoked={grant_id}{page}", 303)


def _revocation(visit: Visit, grant_id: str) -> Record | None:
    """The page confirms from the record, so that no link can make it claim a revocation."""
    if grant_id.isascii() and grant_id.isalnum():
        with visit.service.store.read() as tx:
            return damage.find_sound(tx, "", f"grant {grant_id} revoked")
    return None


ROUTES = [Route("/grants", grants), Route("/grants/{id}/revoke", revoke, methods=["POST"])]
