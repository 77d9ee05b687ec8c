"""The list of runs, and the page of one."""

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from .. import review
from ..models import RunsQuery
from ..review import READERS
from ..routing import read_query
from ..service import Refused
from .pages import run_link
from .visits import Visit, signed_in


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


ROUTES = [Route("/runs", runs), Route("/runs/timeline", run), Route("/runs/stop", stop, methods=["POST"])]
