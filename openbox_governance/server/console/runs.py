"""The list of runs."""

import dataclasses

from starlette.responses import Response
from starlette.routing import Route

from ...audit import RunSummary
from ...audit.filters import SHADOW_VERDICTS, STATUSES
from .. import review
from ..review import EVERYONE
from ..service import Refused
from . import run_filters, timeline
from .visits import Visit, signed_in

_VERDICTS = ("allow", "require_approval", "block", "halt", "approved", "rejected", "expired", "overruled")


@signed_in(*EVERYONE)
def runs(visit: Visit) -> Response:
    found: list[RunSummary] = []
    after, problem, status = None, None, 200
    try:
        found, after = review.runs_page(visit.service, run_filters.query_of(visit))
    except Refused as fault:
        problem, status = str(fault), fault.status
    return visit.page(
        "runs",
        status,
        runs=[dataclasses.replace(run, context={}) for run in found],
        after=after,
        problem=problem,
        typed=run_filters.typed(visit),
        of_calls=run_filters.of_calls(visit),
        choices={"status": STATUSES, "verdict": _VERDICTS, "shadow": ("any", *SHADOW_VERDICTS)},
    )


ROUTES = [Route("/runs", runs), *timeline.ROUTES]
