"""`approvals grant`, `approvals grants` and `approvals revoke`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from .access import print_json, queue
from .values import Args, By, For, arguments, person, seconds

if TYPE_CHECKING:
    from ...approvals import Grant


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
    call, lasts = arguments(args), seconds(duration)
    with queue(store) as approvals:
        given = approvals.grant(by=person(by), rule=rule, tool=tool, args=call, session_id=session, duration=lasts)
    if as_json:
        print_json(given)
    else:
        typer.echo(_line(given))


def grants(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the grants in force."""
    with queue(store) as approvals:
        in_force = approvals.grants()
    if as_json:
        print_json(in_force)
    else:
        typer.echo("\n".join(map(_line, in_force)) or "No grant is in force.")


def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID", help="From `approvals grants`.")],
    by: By = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """End a grant."""
    with queue(store) as approvals:
        approvals.revoke(grant_id, by=person(by))
    typer.echo(f"Revoked {visible(grant_id)}.")


def _line(given: "Grant") -> str:
    covers = f"one exact call of {given.tool}" if given.rule_id is None else f"rule {given.rule_id}"
    session = ", in one session" if given.for_one_session else ""
    until = f", until {given.expires_at:%Y-%m-%d %H:%M:%S} UTC" if given.expires_at else ""
    return visible(f"{given.id}  {covers}{session}{until}, by {given.by}")
