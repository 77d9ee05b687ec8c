"""`openbox-governance init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..defaults import DEFAULT_POLICY
from ..plain_text import visible
from .arguments import DEFAULT_STORE, StoreAddress


def init(
    file: Annotated[Path, typer.Argument(help="Where to write the policy.")] = Path(DEFAULT_POLICY),
    starter: Annotated[str, typer.Option(help="Which policy to start from.")] = "basic",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Write a first policy, with tests."""
    from ..authoring.starter import write_starter

    for path in write_starter(starter, file, force=force):
        typer.echo(visible(f"Wrote {path}"))
    typer.echo(visible(f"Put your own tools in it, then run: openbox-governance policy test {shlex.quote(str(file))}"))
