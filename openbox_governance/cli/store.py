"""`openbox-governance store`, and how other commands open the store to show what it holds."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, StoreAddress, progress

if TYPE_CHECKING:
    from ..store import Store

app = typer.Typer(help="Look after the store.", no_args_is_help=True, rich_markup_mode=None)
_LEFT_TO_DO = (
    "Their calls may have run since the backup, so check before you ask for one again. Revoke again the keys, add "
    "again the freezes, and repeat the erasures that came after the backup. Limits do not count what ran since."
)


@app.command()
def migrate(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Bring the store's tables up to date. Older versions can no longer use it afterwards."""
    from ..store import migrate_store
    from ..store.schema import FORMAT

    where, applied = migrate_store(store)
    if as_json:
        steps = [{"number": step.number, "name": step.name} for step in applied]
        typer.echo(json.dumps({"format": FORMAT, "applied": steps}))
        return
    for step in applied:
        typer.echo(f"Applied step {step.number}: {step.name}.")
    typer.echo(visible(f"The store at {where} is up to date, in format {FORMAT}."))


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="The SQLite store's path.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The URL of an empty PostgreSQL database or schema.")],
    as_json: AsJson = False,
) -> None:
    """Move a SQLite store into PostgreSQL, and seal it, so that it can only be read. Stop whatever uses it first."""
    from ..store.copying import move_store

    with progress("Copying") as report:
        moved = move_store(source, target, report)
    if as_json:
        typer.echo(json.dumps(asdict(moved)))
        return
    typer.echo(visible(f"Copied to {moved.target}, and checked. Records: {moved.rows['records']:,}."))
    typer.echo(visible(f"{moved.source} is now sealed. Give the new URL to every server, agent and command."))


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The new file.")], store: StoreAddress = DEFAULT_STORE
) -> None:
    """Back up a SQLite store, which may be in use. The file is as private as the store."""
    from ..store.backup import back_up

    back_up(store, file)
    typer.echo(visible(f"Wrote {file}. If you restore it, run `store after-restore` before anything else uses it."))


@app.command()
def after_restore(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at the terminal.")] = False,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Cancel a restored backup's unused approvals, paused runs and grants. Run this before anything else uses it."""
    from ..approvals.keyboard import os_user
    from ..engine import restoring
    from ..store import open_store

    # Not `current_store`, which would first record that the calls of dead processes did not run.
    with open_store(store, create=False) as opened:
        restoring.check_no_server_runs(opened)
        if not yes and sys.stdin and sys.stdin.isatty():
            question = f"End every unused approval, waiting request, paused run and grant in {opened.where}?"
            typer.confirm(visible(question), abort=True, err=True)
        ended = restoring.after_restore(opened, os_user())
    if as_json:
        typer.echo(json.dumps(asdict(ended)))
        return
    for what, ids in (
        ("Requests cancelled", ended.requests),
        ("Paused runs ended", ended.paused_runs),
        ("Grants revoked", ended.grants),
    ):
        typer.echo("\n  ".join([f"{what}: {len(ids):,}.", *map(visible, ids)]))
    typer.echo(_LEFT_TO_DO)


@contextmanager
def current_store(address: str) -> Iterator["Store"]:
    """An existing store, in which no run whose process has died still looks open or asks for approval."""
    from ..engine.runs import close_abandoned
    from ..store import open_store

    with open_store(address, create=False) as store:
        if store.schema.seal:
            typer.echo(visible(store.schema.seal.explain(store.where)), err=True)
        else:
            close_abandoned(store)
        yield store
