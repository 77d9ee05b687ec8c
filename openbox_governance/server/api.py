"""Our additions to the protocol: JSON routes for approvals and runs."""

from dataclasses import asdict
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from . import review
from .bodies import parse_object, read_body
from .protocol import as_json
from .service import service_of


async def list_approvals(request: Request) -> Response:
    service = service_of(request)
    waiting = await service.slow(review.waiting, service, await service.caller(request, *review.READERS))
    return as_json([asdict(each) for each in waiting])


async def decide(request: Request) -> Response:
    service, named = service_of(request), request.path_params
    key = await service.caller(request, "approver")
    await service.slow(review.decide, service, key, named["id"], named["decision"], await _given(request))
    return as_json({"id": named["id"], "state": {"approve": "approved", "reject": "rejected"}[named["decision"]]})


async def list_runs(request: Request) -> Response:
    service = service_of(request)
    await service.caller(request, *review.READERS)
    found, after = await service.slow(review.runs_page, service, request.query_params)
    return as_json({"runs": [asdict(run) for run in found], "after": after})


async def show_run(request: Request) -> Response:
    service = service_of(request)
    await service.caller(request, *review.READERS)
    return as_json(asdict(await service.slow(review.one_run, service, request.path_params["id"])))


async def stop_run(request: Request) -> Response:
    service = service_of(request)
    key = await service.caller(request, "approver")
    reason = (await _given(request)).get("reason")
    stopped = await service.slow(review.stop, service, key, request.path_params["id"], reason)
    return as_json({"run_id": stopped, "state": "halted"})


async def _given(request: Request) -> dict[str, Any]:
    return parse_object(await read_body(request) or b"{}")


ROUTES = [
    Route("/api/v1/approvals", list_approvals),
    Route("/api/v1/approvals/{id}/{decision}", decide, methods=["POST"]),
    Route("/api/v1/runs", list_runs),
    Route("/api/v1/runs/{id:path}", show_run),
    Route("/api/v1/runs/{id:path}/stop", stop_run, methods=["POST"]),
]
