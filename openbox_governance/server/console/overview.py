"""The overview: what the rules did, and the state of the audit chain."""

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...audit import head
from ...audit.summary import RECENT, verdicts_by_rule
from ..review import READERS
from .visits import Visit, signed_in


@signed_in(*READERS)
def overview(visit: Visit) -> Response:
    service = visit.service
    service.chain.check(again=visit.request.method == "POST")
    if visit.request.method == "POST":
        return RedirectResponse("/overview", 303)
    tally = verdicts_by_rule(service.store)
    most = max((counts.total() for _, counts in tally), default=1)
    return visit.page("overview", tally=tally, most=most, recent=RECENT, chain=service.chain, head=head(service.store))


ROUTES = [Route("/overview", overview, methods=["GET", "POST"])]
