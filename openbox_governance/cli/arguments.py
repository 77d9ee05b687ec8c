"""The options that commands share."""

from typing import Annotated

import typer

from ..defaults import DEFAULT_STORE

__all__ = ["DEFAULT_STORE", "AsJson", "StoreAddress"]

StoreAddress = Annotated[str, typer.Option("--store", envvar="OPENBOX_STORE", help="The store: a path or a URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
