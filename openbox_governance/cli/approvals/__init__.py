"""`openbox-governance approvals`."""

import typer

from .deciding import approve, cancel, reject
from .granting import grant, grants, revoke
from .listing import list_requests, resumable

approvals = typer.Typer(help="Decide the calls that wait for a person.", no_args_is_help=True, rich_markup_mode=None)
approvals.command("list")(list_requests)
for _command in (approve, reject, resumable, cancel, grant, grants, revoke):
    approvals.command()(_command)
