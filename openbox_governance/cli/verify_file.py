"""`audit verify --file`: check an export with no store."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..plain_text import visible

ExportFile = Annotated[
    Path | None, typer.Option("--file", metavar="FILE", help="Check this JSON Lines export instead of a store.")
]
Filtered = Annotated[bool, typer.Option("--filtered", help="With --file: it was made with a filter, so it has gaps.")]
BeganAfter = Annotated[
    str | None, typer.Option("--after", metavar="CURSOR", help="With --file: it was made with this --after.")
]


def check_file(path: Path, head: str | None, after: str | None, *, filtered: bool, as_json: bool) -> bool:
    """Print what was found, and return whether the file is sound."""
    from ..audit.verify_file import verify_file

    found = verify_file(path, head, after=after, filtered=filtered)
    if as_json:
        typer.echo(json.dumps(asdict(found)))
    elif found.ok:
        verdict = "Each row agrees with its hash." if filtered else "The rows form an unbroken chain."
        typer.echo(f"{verdict} Records: {found.records:,}. Erased: {found.erased:,}.")
        typer.echo("\n- ".join(["Not checked:", *found.unchecked]))
    else:
        typer.echo(visible(f"The export is not whole. {found.problem}"))
    return found.ok
