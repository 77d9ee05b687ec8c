"""`audit verify` and `audit head`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from ..progress import progress


def verify(
    saved: Annotated[str | None, typer.Option("--head", metavar="HASH", help="What `audit head` printed once.")] = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Check that no record was changed, moved or removed."""
    from ... import audit
    from ...store import open_as_it_is

    with open_as_it_is(store) as opened, progress("Verifying") as report:
        found = audit.verify(opened, saved, report)
    if as_json:
        typer.echo(json.dumps(asdict(found)))
    elif found.ok:
        typer.echo(f"The chain is whole. Records: {found.records:,}. Erased: {found.erased:,}.\nHead: {found.head}")
        if saved is None:
            typer.echo("A lost tail or a rewritten chain shows only against a head saved elsewhere: pass --head.")
    else:
        typer.echo(visible(f"The chain is broken. {found.problem}"))
    raise typer.Exit(0 if found.ok else 1)


def head(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Print the end of the chain. Keep it somewhere else, for `audit verify --head`."""
    from ... import audit
    from ...store import open_as_it_is

    with open_as_it_is(store) as opened:
        token = audit.head(opened)
    typer.echo(json.dumps({"head": token}) if as_json else visible(token))
