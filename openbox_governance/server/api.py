"""Our additions to the protocol: JSON routes for approvals, runs and health."""

from starlette.responses import Response

from ..protocol.values import JsonObject
from . import feed, freezes, history, metrics, review
from .models import (
    ApprovalsQuery,
    ApprovalsReply,
    DecisionBody,
    DecisionPath,
    DecisionReply,
    HealthReply,
    RunPath,
    RunReply,
    RunsQuery,
    RunsReply,
    StopBody,
    StopReply,
)
from .review import EVERYONE, READERS
from .routing import ApiRoute
from .service import Service
from .users import User


async def health(service: Service) -> JsonObject:
    """Answers 200 while the store takes writes, and 503 within a second when it does not."""
    await service.check_health()
    problems = service.watch.problems()
    return {"status": "degraded", "problems": problems} if problems else {"status": "ok"}


async def read_metrics(service: Service) -> Response:
    """This replica's metrics, in Prometheus's text format."""
    text = await service.slow(service.metrics.text)
    return Response(text, media_type=metrics.CONTENT_TYPE, headers={"cache-control": "no-store"})


async def list_approvals(service: Service, user: User, query: ApprovalsQuery) -> ApprovalsReply:
    """List the requests that wait, oldest first. An auditor gets no arguments, prompt or context."""
    return ApprovalsReply(await service.slow(review.waiting, service, user, query))


async def decide(service: Service, user: User, path: DecisionPath, body: DecisionBody) -> DecisionReply:
    """Vote as the key's holder. Someone who does not qualify gets 403, and a vote on a decided request gets 409."""
    if await service.slow(review.decide, service, user, path, body):
        return DecisionReply(id=path.id, state="pending")
    return DecisionReply(id=path.id, state="approved" if path.decision == "approve" else "rejected")


async def list_runs(service: Service, query: RunsQuery) -> RunsReply:
    """List runs, 50 to a page."""
    found, after = await service.slow(review.runs_page, service, query)
    return RunsReply(runs=found, after=after)


async def show_run(service: Service, path: RunPath) -> RunReply:
    """Show one run with its steps."""
    tree = await service.slow(review.one_run, service, path.id)
    return RunReply(run=tree.run, children=tree.children)


async def stop_run(service: Service, user: User, path: RunPath, body: StopBody) -> StopReply:
    """Halt a run and its sub-agents at their next gate."""
    return StopReply(run_id=await service.slow(review.stop, service, user, path.id, body.reason), state="halted")


HEALTH = ApiRoute("GET", "/health", health, (), "The server is up.", reply=HealthReply)
ROUTES = [
    ApiRoute("GET", "/metrics", read_metrics, EVERYONE, "The metrics.", reply="openbox_waiting_requests 0.0"),
    ApiRoute("GET", "/api/v1/approvals", list_approvals, READERS, "The requests."),
    ApiRoute("POST", "/api/v1/approvals/{id}/{decision}", decide, ["approver"], "Done."),
    ApiRoute("GET", "/api/v1/runs", list_runs, READERS, "One page."),
    ApiRoute("GET", "/api/v1/runs/{id:path}", show_run, READERS, "The run."),
    ApiRoute("POST", "/api/v1/runs/{id:path}/stop", stop_run, ["approver"], "Done."),
    *history.ROUTES,
    *freezes.ROUTES,
    *feed.ROUTES,
]
