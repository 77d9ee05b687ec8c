"""`openbox-governance freeze`: stop an agent, a tool or one customer's work, and let it go on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, ContextFilter, StoreAddress, who_acts

if TYPE_CHECKING:
    from ..freezes import Freeze, Freezes

app = typer.Typer(help="Stop agents or tools at once, everywhere.", no_args_is_help=True, rich_markup_mode=None)
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who does this. The default is the system's user.")]


@app.command()
def add(
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="This identity: a key's name, or an embedded agent's.")
    ] = None,
    tool: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Block only these calls, and halt no run.")
    ] = None,
    context: ContextFilter = None,
    everything: Annotated[bool, typer.Option("--all", help="Halt every run of every agent.")] = False,
    reason: Annotated[str | None, typer.Option(help="Why. Agents are told, and the record keeps it.")] = None,
    by: By = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Halt the matching runs for good and refuse new ones or, with --tool, block the matching calls."""
    from ..audit.filters import read_context

    name, glob, values = _one("--agent", agent), _one("--tool", tool), read_context(context or ())
    with _freezes(store) as freezes:
        added = freezes.add(by=who_acts(by), reason=reason, agent=name, tool=glob, context=values, all=everything)
    typer.echo(_json(asdict(added)) if as_json else _line(added))
    did = "It is in force." if added.is_new else "It was in force already."
    halted = "" if added.tool else f" Open runs halted: {added.halted_runs:,}."
    typer.echo(f"{did}{halted} End it with `openbox-governance freeze lift {added.id}`.", err=True)
    for warning in added.warnings:
        typer.echo(visible(f"Warning: this freeze may stop nothing. {warning}"), err=True)


@app.command("list")
def list_freezes(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the freezes in force, oldest first."""
    with _freezes(store) as freezes:
        found = freezes.list()
    if as_json:
        typer.echo(_json([asdict(freeze) for freeze in found]))
    else:
        typer.echo("\n".join(map(_line, found)) or "No freeze is in force.")


@app.command()
def lift(
    freeze_id: Annotated[str, typer.Argument(metavar="ID", help="From `freeze list`.")],
    by: By = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """End a freeze. The runs that it halted stay halted."""
    with _freezes(store) as freezes:
        freezes.lift(freeze_id, by=who_acts(by))
        others = freezes.list()
    typer.echo(f"Lifted {visible(freeze_id)}.")
    if others:
        typer.echo("\n".join(["These are still in force:", *map(_line, others)]), err=True)


@contextmanager
def _freezes(address: str) -> Iterator["Freezes"]:
    """Unlike a listing, this does not first close abandoned runs, which can take a while."""
    from ..approvals import NotWaiting
    from ..freezes import Freezes
    from ..store import open_store

    with open_store(address, create=False) as store:
        try:
            yield Freezes(store)
        except NotWaiting as unknown:
            typer.echo(visible(str(unknown)), err=True)
            raise typer.Exit(1) from None
        except ValueError as misuse:
            raise typer.BadParameter(visible(str(misuse))) from None


def _one(option: str, given: list[str] | None) -> str | None:
    """A repeated option would otherwise freeze only its last value, and say nothing."""
    if given and len(given) > 1:
        raise typer.BadParameter("give it once, and add one freeze for each", param_hint=option)
    return given[0] if given else None


def _line(freeze: "Freeze") -> str:
    named = [f"{what} {name}" for what, name in (("agent", freeze.agent), ("tool", freeze.tool)) if name]
    covers = ", ".join([*named, *(f"{name}={value}" for name, value in freeze.context.items())]) or "everything"
    return visible(
        f"{freeze.id}  {covers}  since {freeze.added_at:%Y-%m-%d %H:%M} UTC, by {freeze.by}: {freeze.reason}"
    )


def _json(value: object) -> str:
    return json.dumps(value, default=lambda moment: moment.isoformat())
