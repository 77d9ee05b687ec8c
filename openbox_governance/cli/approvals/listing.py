"""`approvals list` and `approvals resumable`."""

import typer

from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from .access import print_json, queue


def list_requests(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Show the requests that wait, oldest first, with their real values."""
    from ...approvals.showing import render

    with queue(store) as approvals:
        waiting = approvals.pending()
    if as_json:
        print_json(waiting)
    else:
        typer.echo("\n\n".join(map(render, waiting)) or "No request is waiting.")
        if waiting:
            typer.echo("\nDecide with `openbox-governance approvals approve ID` or `approvals reject ID`.", err=True)


def resumable(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the paused runs that wait for no decision any more."""
    with queue(store) as approvals:
        ready = approvals.resumable()
    if as_json:
        print_json(ready)
    else:
        lines = [visible(f"{run.run_id}  paused {run.paused_at:%Y-%m-%d %H:%M} UTC  {run.agent_name}") for run in ready]
        typer.echo("\n".join(lines) or "No run is ready to resume.")
