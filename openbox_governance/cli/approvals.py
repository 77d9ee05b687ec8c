"""`openbox-governance approvals`: list and decide requests, and manage grants."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .approval_options import arguments_in, seconds_in, with_changes
from .common import AsJson, StoreAddress, who_acts
from .store import current_store

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from ..approvals import Approvals, Grant, PausedRun

app = typer.Typer(help="Decide the calls that wait for a person.", no_args_is_help=True, rich_markup_mode=None)
RequestId = Annotated[str, typer.Argument(metavar="ID", help="From `approvals list`.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change one argument.")]
Covers = Annotated[
    Literal["call", "rule"] | None,
    typer.Option(help="Also approve this exact call, or its rule, from now on: --for a time, or else for its session."),
]
Revision = Annotated[int | None, typer.Option(min=0, metavar="N", help="The edit that you read, from `list`.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. The default is the system's user.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]
For = Annotated[str | None, typer.Option("--for", metavar="DURATION", help="How long it lasts: 15m, 8h, 7d.")]
Args = Annotated[str | None, typer.Option("--args", metavar="JSON", help="All the arguments, as a JSON object.")]


@app.command("list")
def list_requests(
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Show at most this many.")] = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last request of the page before.")] = None,
) -> None:
    """Show the requests that wait, oldest first, with their real values."""
    from ..approvals.showing import render

    with queue_in(store) as approvals:
        found = approvals.pending(limit=limit and limit + 1, after=after)
    waiting = found[:limit]
    if as_json:
        _print_json(waiting)
    else:
        typer.echo("\n\n".join(map(render, waiting)) or "No request is waiting.")
        if waiting:
            typer.echo("\nDecide with `openbox-governance approvals approve ID` or `approvals reject ID`.", err=True)
    if len(found) > len(waiting):
        typer.echo(f"More are waiting. For the next page, pass --after {waiting[-1].id}", err=True)


@app.command()
def approve(
    approval_id: RequestId,
    by: By = None,
    reason: Reason = None,
    args: Args = None,
    changes: Changes = None,
    grant: Covers = None,
    duration: For = None,
    revision: Revision = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Say yes to a call. It runs once each rule that asks has the people that it needs."""
    from ..approvals.showing import still_needed

    if args is not None and changes:
        raise typer.BadParameter("use either --args or --set")
    if duration is not None and grant is None:
        raise typer.BadParameter("--for goes with --grant")
    edited, lasts = arguments_in(args), seconds_in(duration)
    with queue_in(store) as approvals:
        if changes:
            asked = approvals.find(approval_id)
            # If it is not waiting, `approve` says why.
            edited = with_changes(asked.args, changes) if asked else {}
            # The other arguments are taken as they stand, so those must be the ones that this person read.
            revision = revision or 0
        waiting = approvals.approve(
            approval_id, by=who_acts(by), reason=reason, args=edited, grant=grant, duration=lasts, revision=revision
        )
    as_edited = "" if edited is None else ", as edited"
    typer.echo(still_needed(waiting) if waiting else f"Approved {visible(approval_id)}{as_edited}.")


@app.command()
def reject(approval_id: RequestId, by: By = None, reason: Reason = None, store: StoreAddress = DEFAULT_STORE) -> None:
    """Refuse a call."""
    with queue_in(store) as approvals:
        approvals.reject(approval_id, by=who_acts(by), reason=reason)
    typer.echo(f"Rejected {visible(approval_id)}.")


@app.command()
def resumable(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the paused runs that wait for no decision any more."""
    with queue_in(store) as approvals:
        ready = approvals.resumable()
    if as_json:
        _print_json(ready)
    else:
        typer.echo("\n".join(map(_paused_line, ready)) or "No run is ready to resume.")


@app.command()
def cancel(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="A run, or one of its requests.")],
    by: By = None,
    reason: Reason = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """End a paused run and delete its saved state. A run that is going halts at its next gate."""
    with queue_in(store) as approvals:
        approvals.cancel(run_id, by=who_acts(by), reason=reason)
    typer.echo(f"Cancelled {visible(run_id)}.")


@app.command()
def grant(
    rule: Annotated[str | None, typer.Option(metavar="ID", help="Approve whatever this rule asks about.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Approve one exact call, with --args.")] = None,
    args: Args = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only in runs with this session_id.")] = None,
    duration: For = None,
    by: By = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Approve ahead of time, for a session, a time or both. A grant never beats a block."""
    if (rule is None) == (tool is None) or (tool is None) != (args is None):
        raise typer.BadParameter("give either --rule, or --tool with --args")
    if session is None and duration is None:
        raise typer.BadParameter("a grant needs an end: give --for, --session or both")
    call, lasts = arguments_in(args), seconds_in(duration)
    with queue_in(store) as approvals:
        given = approvals.grant(by=who_acts(by), rule=rule, tool=tool, args=call, session_id=session, duration=lasts)
    if as_json:
        _print_json(given)
    else:
        typer.echo(_line(given))


@app.command()
def grants(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the grants in force."""
    with queue_in(store) as approvals:
        in_force = approvals.grants()
    if as_json:
        _print_json(in_force)
    else:
        typer.echo("\n".join(map(_line, in_force)) or "No grant is in force.")


@app.command()
def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID", help="From `approvals grants`.")],
    by: By = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """End a grant."""
    with queue_in(store) as approvals:
        approvals.revoke(grant_id, by=who_acts(by))
    typer.echo(f"Revoked {visible(grant_id)}.")


def _paused_line(run: "PausedRun") -> str:
    identity = f" (identity {run.identity})" if run.identity else ""
    return visible(f"{run.run_id}  paused {run.paused_at:%Y-%m-%d %H:%M} UTC  {run.agent_name}{identity}")


def _line(given: "Grant") -> str:
    covers = f"one exact call of {given.tool}" if given.rule_id is None else f"rule {given.rule_id}"
    session = ", in one session" if given.for_one_session else ""
    until = f", until {given.expires_at:%Y-%m-%d %H:%M:%S} UTC" if given.expires_at else ""
    return visible(f"{given.id}  {covers}{session}{until}, by {given.by}")


@contextmanager
def queue_in(address: str) -> Iterator["Approvals"]:
    from ..approvals import Approvals, EditRefused, NotQualified, NotWaiting

    with current_store(address) as store:
        try:
            yield Approvals(store)
        except (NotWaiting, NotQualified, EditRefused) as refusal:
            opening = "It was not approved: " if isinstance(refusal, EditRefused) else ""
            typer.echo(visible(f"{opening}{refusal}"), err=True)
            raise typer.Exit(1) from None
        except ValueError as misuse:
            raise typer.BadParameter(visible(str(misuse))) from None


def _print_json(value: "DataclassInstance | Sequence[DataclassInstance]") -> None:
    plain = [asdict(item) for item in value] if isinstance(value, Sequence) else asdict(value)
    typer.echo(json.dumps(plain, default=lambda moment: moment.isoformat()))
