"""`audit export`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from ..progress import progress
from ..runs.filters import Context, Shadow, Since, Tools, Until, Verdicts, say_period
from ..store import current_store


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


def export(
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    verdict: Verdicts = None,
    context: Context = None,
    shadow: Shadow = False,
    kind: Annotated[list[str] | None, typer.Option(help="This kind of record. `tool` gives one row a call.")] = None,
    form: Annotated[Format | None, typer.Option("--format", help="By default jsonl, or csv for a .csv file.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this new file.")] = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Write records as JSON Lines or CSV, oldest first."""
    from ...audit import as_csv, as_json_lines, export_rows, read_filter

    if as_json and form is Format.CSV:
        raise typer.BadParameter("choose --json or --format csv, not both.")
    named_csv = output is not None and output.suffix.lower() == ".csv" and form is None and not as_json
    as_lines = as_csv if form is Format.CSV or named_csv else as_json_lines
    wanted = read_filter(since, until, tool or (), verdict or (), context or (), kind or (), shadow=shadow)
    say_period(wanted)
    with current_store(store) as opened, _destination(output) as out, progress("Exporting") as report:
        # A bar would draw over rows that go to the same screen.
        for line in as_lines(export_rows(opened, wanted, None if out.isatty() else report)):
            out.write(line.encode())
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
