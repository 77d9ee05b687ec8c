"""`audit erase` and `audit prune`."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from ..progress import progress
from ..runs.filters import Context, say_period
from ..store import current_store

if TYPE_CHECKING:
    from ...audit import Filter

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what would be erased.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at the terminal.")]
Scrub = Annotated[bool, typer.Option(help="Then rebuild the file so that no old copy is left. Agents wait meanwhile.")]


def erase(
    context: Context,
    dry_run: DryRun = False,
    yes: Yes = False,
    scrub: Scrub = True,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Erase the content of every record with this context, such as one customer's."""
    from ...audit import read_filter

    _remove(read_filter(context=context or ()), store, dry_run=dry_run, yes=yes, scrub=scrub, as_json=as_json)


def prune(
    before: Annotated[str, typer.Option(metavar="DATE", help="2026-03, 2026-03-31 or 90d ago. UTC unless it says.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    scrub: Scrub = True,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Erase the content of every record from before a date."""
    from ...audit import Filter, read_period

    _remove(Filter(until=read_period(before)[0]), store, dry_run=dry_run, yes=yes, scrub=scrub, as_json=as_json)


def _remove(wanted: "Filter", address: str, *, dry_run: bool, yes: bool, scrub: bool, as_json: bool) -> None:
    from ... import audit
    from ...approvals.keyboard import os_user

    say_period(wanted)
    with current_store(address) as store:
        if not dry_run and not yes and sys.stdin and sys.stdin.isatty():
            with progress("Counting") as report:
                count = audit.erase(store, wanted, by=os_user(), dry_run=True, progress=report).records
            if count:
                typer.confirm(f"Erase {count:,} records from {store.where} for good?", abort=True, err=True)
        with progress("Counting" if dry_run else "Erasing") as report:
            done = audit.erase(store, wanted, by=os_user(), dry_run=dry_run, progress=report)
        # Also when nothing matched, so that a second run finishes the work of one that was cut short.
        if scrubbed := scrub and not dry_run:
            typer.echo("Removing old copies from the store's files.", err=True)
            store.scrub()
    if as_json:
        typer.echo(json.dumps(asdict(done) | {"dry_run": dry_run, "scrubbed": scrubbed}))
    else:
        typer.echo(f"Records {'that would be ' if dry_run else ''}erased: {done.records:,}.")
        if not scrub and not dry_run:
            typer.echo("Old copies may stay in the store's files until this is run without --no-scrub.")
        for run_id in done.open_runs:
            typer.echo(f"Run {visible(run_id)} is still open, so it keeps its content. Run this again once it ends.")
    raise typer.Exit(1 if done.open_runs else 0)
