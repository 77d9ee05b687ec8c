"""`openbox-governance store`, and how other commands open the store to show what it holds."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, StoreAddress

if TYPE_CHECKING:
    from ..store import Store

app = typer.Typer(help="Look after the store.", no_args_is_help=True, rich_markup_mode=None)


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


@contextmanager
def current_store(address: str) -> Iterator["Store"]:
    """An existing store, in which no run whose process has died still looks open or asks for approval."""
    from ..engine.runs import close_abandoned
    from ..store import open_store

    with open_store(address, create=False) as store:
        close_abandoned(store)
        yield store
