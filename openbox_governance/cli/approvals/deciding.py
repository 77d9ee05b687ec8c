"""`approvals approve`, `approvals reject` and `approvals cancel`."""

from typing import Annotated, Literal

import typer

from ...plain_text import visible
from ..arguments import DEFAULT_STORE, StoreAddress
from .access import queue
from .values import Args, By, For, Reason, arguments, person, seconds, with_changes

RequestId = Annotated[str, typer.Argument(metavar="ID", help="From `approvals list`.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change one argument.")]
Covers = Annotated[
    Literal["call", "rule"] | None,
    typer.Option(help="Also approve this exact call, or its rule, from now on: --for a time, or else for its session."),
]


def approve(
    approval_id: RequestId,
    by: By = None,
    reason: Reason = None,
    args: Args = None,
    changes: Changes = None,
    grant: Covers = None,
    duration: For = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Let a call run. Edited arguments are validated and judged again first."""
    if args is not None and changes:
        raise typer.BadParameter("use either --args or --set")
    if duration is not None and grant is None:
        raise typer.BadParameter("--for goes with --grant")
    edited, lasts = arguments(args), seconds(duration)
    with queue(store) as approvals:
        if changes:
            asked = {request.id: request.args for request in approvals.pending()}
            # If it is not waiting, `approve` says why.
            edited = with_changes(asked[approval_id], changes) if approval_id in asked else {}
        approvals.approve(approval_id, by=person(by), reason=reason, args=edited, grant=grant, duration=lasts)
    typer.echo(f"Approved {visible(approval_id)}{'' if edited is None else ', as edited'}.")


def reject(approval_id: RequestId, by: By = None, reason: Reason = None, store: StoreAddress = DEFAULT_STORE) -> None:
    """Refuse a call."""
    with queue(store) as approvals:
        approvals.reject(approval_id, by=person(by), reason=reason)
    typer.echo(f"Rejected {visible(approval_id)}.")


def cancel(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="A run, or one of its requests.")],
    by: By = None,
    reason: Reason = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """End a paused run and delete its saved state. A run that is going halts at its next gate."""
    with queue(store) as approvals:
        approvals.cancel(run_id, by=person(by), reason=reason)
    typer.echo(f"Cancelled {visible(run_id)}.")
