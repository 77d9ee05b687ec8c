"""The options that narrow a list or an export."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...audit import Filter

Since = Annotated[
    str | None, typer.Option(help="From 2026-03, 2026-03-31, 2026-03-31T09:00+02:00 or 7d ago. UTC unless it says.")
]
Until = Annotated[str | None, typer.Option(help="Up to this time. A month or a day is included whole.")]
Tools = Annotated[list[str] | None, typer.Option("--tool", help="This tool. Repeat for any of several.")]
Verdicts = Annotated[
    list[str] | None,
    typer.Option("--verdict", help="Such as block, require_approval or approved. Repeat for any of several."),
]
Shadow = Annotated[bool, typer.Option("--shadow", help="Only what a shadow rule would have stopped or held.")]
Context = Annotated[
    list[str] | None, typer.Option("--context", metavar="NAME=VALUE", help="This context. Repeat for all of several.")
]


def say_period(wanted: "Filter") -> None:
    from ...store.clock import as_text

    bounds = (("from", wanted.since), ("before", wanted.until))
    if said := [f"{word} {as_text(at)}" for word, at in bounds if at is not None]:
        typer.echo(f"Period (UTC): {', '.join(said)}.", err=True)
