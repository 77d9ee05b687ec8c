"""`openbox-governance audit`: verify, export and erase the record."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import (
    AsJson,
    ContextFilter,
    Identity,
    Shadow,
    Since,
    StoreAddress,
    Tools,
    Until,
    Verdicts,
    progress,
    say_period,
)
from .feed import After, Follow, feed_rows
from .store import current_store
from .verify_file import BeganAfter, ExportFile, Filtered, check_file

if TYPE_CHECKING:
    from ..audit import Filter
    from ..audit.erase import Erasure
    from ..store import Store

app = typer.Typer(help="Prove, export and erase the record.", no_args_is_help=True, rich_markup_mode=None)
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what would be erased.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at the terminal.")]
Scrub = Annotated[bool, typer.Option(help="Then rebuild the file so that no old copy is left. Agents wait meanwhile.")]
_RUNS_DIFFER = "The chain is whole, but the list of runs does not agree with it."
_FREEZES_DIFFER = "The chain is whole, but the freezes in force do not agree with it."


@app.command()
def verify(
    saved: Annotated[str | None, typer.Option("--head", metavar="HASH", help="What `audit head` printed once.")] = None,
    file: ExportFile = None,
    filtered: Filtered = False,
    after: BeganAfter = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Check that no record was changed, moved or removed, and that the runs and freezes agree with the record."""
    from .. import audit
    from ..store import open_as_it_is

    if file is not None:
        raise typer.Exit(0 if check_file(file, saved, after, filtered=filtered, as_json=as_json) else 1)
    if filtered or after is not None:
        raise typer.BadParameter("--filtered and --after describe an export. Name it with --file.")
    with open_as_it_is(store) as opened, progress("Verifying") as report:
        found = audit.verify(opened, saved, report)
    if as_json:
        typer.echo(json.dumps(asdict(found)))
    elif found.ok:
        typer.echo(f"The chain is whole. Records: {found.records:,}. Erased: {found.erased:,}.\nHead: {found.head}")
        if saved is None:
            typer.echo("A lost tail or a rewritten chain shows only against a head saved elsewhere: pass --head.")
    elif found.freeze_id is not None:
        typer.echo(visible(f"{_FREEZES_DIFFER} {found.problem}"))
    else:
        is_listed_wrong = found.record_id is None and found.run_id is not None
        typer.echo(visible(f"{_RUNS_DIFFER if is_listed_wrong else 'The chain is broken.'} {found.problem}"))
        if found.run_id is not None and not is_listed_wrong:
            typer.echo(visible(f"It is a record of run {found.run_id}."))
    raise typer.Exit(0 if found.ok else 1)


@app.command()
def head(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Print the end of the chain. Keep it somewhere else, for `audit verify --head`."""
    from .. import audit
    from ..store import open_as_it_is

    with open_as_it_is(store) as opened:
        token = audit.head(opened)
    typer.echo(json.dumps({"head": token}) if as_json else visible(token))


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


@app.command()
def export(
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    verdict: Verdicts = None,
    context: ContextFilter = None,
    shadow: Shadow = False,
    identity: Identity = None,
    kind: Annotated[list[str] | None, typer.Option(help="This kind of record. `tool` gives one row a call.")] = None,
    form: Annotated[Format | None, typer.Option("--format", help="By default jsonl, or csv for a .csv file.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this new file.")] = None,
    after: After = None,
    follow: Follow = False,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Write records as JSON Lines or CSV, oldest first."""
    from ..audit import as_csv, as_json_lines, export_rows, read_filter

    if as_json and form is Format.CSV:
        raise typer.BadParameter("choose --json or --format csv, not both.")
    if follow and output is not None:
        raise typer.BadParameter("--follow never finishes a file. Append to one with >> instead of --output.")
    named_csv = output is not None and output.suffix.lower() == ".csv" and form is None and not as_json
    as_lines = as_csv if form is Format.CSV or named_csv else as_json_lines
    wanted = read_filter(
        since, until, tool or (), verdict or (), context or (), kind or (), shadow=shadow, identity=identity
    )
    say_period(wanted)
    with current_store(store) as opened, _destination(output) as out, progress("Exporting") as report:
        if follow or after is not None:
            rows = feed_rows(opened, wanted, after, follow=follow)
        else:
            # A bar would draw over rows that go to the same screen.
            rows = export_rows(opened, wanted, None if out.isatty() else report, with_proofs=as_lines is as_json_lines)
        for line in as_lines(rows):
            out.write(line.encode())
            if follow:
                out.flush()
        out.flush()


@contextmanager
def _destination(path: Path | None) -> Iterator[BinaryIO]:
    if path is None:
        yield sys.stdout.buffer
        return
    made = False
    try:
        # Never over another file, which could be the store, and as private as the store is.
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
            made = True
            yield out
    except BaseException as fault:
        if made:
            path.unlink()  # half an export would pass for a whole one
        if isinstance(fault, OSError):
            raise typer.BadParameter(f"cannot write {path}: {fault.strerror}.", param_hint="--output") from None
        raise


@app.command()
def erase(
    context: ContextFilter,
    dry_run: DryRun = False,
    yes: Yes = False,
    scrub: Scrub = True,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Erase the content of every record with this context, such as one customer's."""
    from ..audit.filters import Filter, read_context

    # Spaces are kept, since an erasure must take exactly the value that was named.
    _remove(Filter(context=read_context(context or ())), store, dry_run=dry_run, yes=yes, scrub=scrub, as_json=as_json)


@app.command()
def prune(
    before: Annotated[str, typer.Option(metavar="DATE", help="2026-03, 2026-03-31 or 90d ago. UTC unless it says.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    scrub: Scrub = True,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Erase the content of every record from before a date, and the counts that no rule can still read."""
    from ..audit import Filter, read_period

    _remove(Filter(until=read_period(before)[0]), store, dry_run=dry_run, yes=yes, scrub=scrub, as_json=as_json)


def _remove(wanted: "Filter", address: str, *, dry_run: bool, yes: bool, scrub: bool, as_json: bool) -> None:
    say_period(wanted)
    with current_store(address) as store:
        if not dry_run and not yes and sys.stdin and sys.stdin.isatty():
            done, sessions = _erase(store, wanted, dry_run=True)
            if done.records:
                also = f", and end {len(sessions):,} coding agents' sessions" if sessions else ""
                typer.confirm(
                    f"Erase {done.records:,} records from {store.where} for good{also}?", abort=True, err=True
                )
        done, sessions = _erase(store, wanted, dry_run=dry_run)
        if wanted.until is not None and not dry_run:
            _prune_facts(store, wanted.until)
        # Also when nothing matched, so that a second run finishes the work of one that was cut short.
        if scrubbed := scrub and not dry_run:
            typer.echo("Removing old copies from the store's files.", err=True)
            store.scrub()
    if as_json:
        typer.echo(json.dumps(asdict(done) | {"dry_run": dry_run, "scrubbed": scrubbed, "ended_sessions": sessions}))
    else:
        typer.echo(f"Records {'that would be ' if dry_run else ''}erased: {done.records:,}.")
        if sessions:
            typer.echo(f"Coding agents' sessions {'that would be ' if dry_run else ''}ended: {len(sessions):,}.")
        if not scrub and not dry_run:
            typer.echo("Old copies may stay in the store's files until this is run without --no-scrub.")
        for run_id in done.open_runs:
            typer.echo(f"Run {visible(run_id)} is still open, so it keeps its content. Run this again once it ends.")
        for freeze_id in done.freezes:
            typer.echo(f"Freeze {freeze_id} is in force, so it keeps this value. Run this again once it is lifted.")
    raise typer.Exit(1 if done.open_runs or done.freezes else 0)


def _erase(store: "Store", wanted: "Filter", *, dry_run: bool) -> tuple["Erasure", list[str]]:
    """Also returns the coding agents' sessions that were ended for it."""
    from .. import audit
    from ..approvals.keyboard import os_user
    from ..engine.stopping import end_resting_sessions

    sessions = end_resting_sessions(store, wanted.context, wanted.until, dry_run=dry_run)
    with progress("Counting" if dry_run else "Erasing") as report:
        done = audit.erase(store, wanted, by=os_user(), dry_run=dry_run, progress=report, would_end=set(sessions))
    return done, sessions


def _prune_facts(store: "Store", before: int) -> None:
    from ..engine.pruning import prune_facts

    if why := prune_facts(store, before):
        typer.echo(f"What limits and `after` have counted was kept, because {why}.", err=True)
