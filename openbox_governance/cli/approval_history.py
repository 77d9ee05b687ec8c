"""`approvals history` and `approvals show`: what was asked, who decided, and what came of it."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .approvals import RequestId, queue_in
from .common import AsJson, StoreAddress

if TYPE_CHECKING:
    from ..approvals import PastRequest


def history(
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show at most this many.")] = 50,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last request of the page before.")] = None,
) -> None:
    """List requests with their decisions and outcomes, newest first."""
    with queue_in(store) as approvals:
        found = approvals.history(limit=limit + 1, after=after)
    page = found[:limit]
    if as_json:
        typer.echo(json.dumps(list(map(asdict, page))))
    else:
        typer.echo("\n".join(map(_line, page)) or "Nobody has been asked.")
    if len(found) > limit:
        typer.echo(f"There are more. For the next page, pass --after {page[-1].id}", err=True)


def show(approval_id: RequestId, store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Show one request, each decision on it, and its outcome. Values are masked as in the record."""
    with queue_in(store) as approvals:
        past = approvals.read(approval_id)
    lines = [_line(past), f"  Run: {past.run_id}", f"  Rule: {past.rule_id}: {past.reason}"]
    lines.append(f"  Arguments: {json.dumps(past.args, ensure_ascii=False)}")
    for vote in past.decisions:
        marks = ", with an edit" * vote.edited + ", void after a later edit" * vote.is_void
        lines.append(f"  {vote.at}  {vote.decision} by {vote.by}{marks}{f': {vote.reason}' if vote.reason else ''}")
    lines.append(f"  Outcome: {past.outcome}{f'. {past.detail}' if past.detail else ''}")
    typer.echo(json.dumps(asdict(past)) if as_json else "\n".join(map(visible, lines)))


def _line(past: "PastRequest") -> str:
    votes = ", ".join(f"{vote.decision} by {vote.by}" for vote in past.decisions if not vote.is_void)
    return visible(f"{past.id}  {past.requested_at}  {past.outcome}  {past.identity}  {past.tool}  {votes}".rstrip())
