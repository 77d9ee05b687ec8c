"""The queue in a store, as the commands reach and print it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from ...plain_text import visible
from ..store import current_store

if TYPE_CHECKING:
    from ...approvals import Approvals


@contextmanager
def queue(address: str) -> Iterator["Approvals"]:
    from ...approvals import Approvals, NotWaiting

    with current_store(address) as store:
        try:
            yield Approvals(store)
        except NotWaiting as late:
            typer.echo(visible(str(late)), err=True)
            raise typer.Exit(1) from None
        except ValueError as misuse:
            raise typer.BadParameter(visible(str(misuse))) from None


def print_json(value: Any) -> None:
    plain = [asdict(item) for item in value] if isinstance(value, Sequence) else asdict(value)
    typer.echo(json.dumps(plain, default=lambda moment: moment.isoformat()))
