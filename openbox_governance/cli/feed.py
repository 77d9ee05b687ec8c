"""`audit export --after` and `--follow`: the record as a feed."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..plain_text import visible

if TYPE_CHECKING:
    from ..audit import Filter
    from ..store import Store

After = Annotated[
    str | None, typer.Option(metavar="CURSOR", help="Only what follows this cursor, or `start`. Each row has its own.")
]
Follow = Annotated[bool, typer.Option("--follow", help="Go on to write new records as they come, until stopped.")]
POLL_SECONDS = 0.5


def feed_rows(store: "Store", wanted: "Filter", after: str | None, *, follow: bool) -> Iterator[dict[str, Any]]:
    """Each row has the cursor that follows it, so whatever has kept a row has also kept its place."""
    from ..audit.cursors import START
    from ..audit.feed import read_page
    from ..store.database import StoreError, Unavailable

    cursor, is_down = START if after is None else after, False
    while True:
        try:
            page = read_page(store, cursor, wanted=wanted)
        except Unavailable as fault:
            if not follow:
                raise
            if not is_down:
                typer.echo(visible(f"{fault} Waiting for it."), err=True)
            is_down = True
            time.sleep(POLL_SECONDS)
            continue
        yield from (row | {"cursor": str(following)} for row, following in page.rows)
        cursor, is_down = str(page.cursor), False
        if page.is_empty:
            if not follow:
                typer.echo(f"Cursor: {cursor}", err=True)
                return
            if store.schema.seal:
                raise StoreError(f"A sealed store gets no more records. Follow the new one, with --after {cursor}")
            time.sleep(POLL_SECONDS)
