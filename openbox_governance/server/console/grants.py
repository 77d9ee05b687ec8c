"""The grants in force, and the form that revokes one."""

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from .visits import Visit, signed_in


@signed_in("approver")
def revoke(visit: Visit) -> Response:
    visit.service.approvals.revoke(visit.request.path_params["id"], by=visit.user.name)
    return RedirectResponse("/", 303)


ROUTES = [Route("/grants/{id}/revoke", revoke, methods=["POST"])]
