"""`openbox-governance keys`."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, StoreAddress

app = typer.Typer(help="Make and revoke the server's keys.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The agent or person. The record keeps this name.")],
    role: Annotated[Literal["agent", "approver", "auditor", "viewer"], typer.Option(help="What the key may do.")],
    person: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Whom it acts as, on a server with single sign-on.")
    ] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from ..approvals.keyboard import os_user
    from ..engine.keys import record_key
    from ..store import keys, open_store

    if not 0 < len(name) <= 100 or not name.isprintable() or name != name.strip():
        raise typer.BadParameter("it must be 1 to 100 printable characters, with no space around", param_hint="NAME")
    if person is not None and role == "agent":
        raise typer.BadParameter("an agent's key stands for no person, so leave it out", param_hint="--person")
    person = None if person is None else _address(person)
    with open_store(store, upgrade_shared=False) as opened, opened.write(durable=True) as tx:
        key, secret = keys.create(tx, name, role, person)
        record_key(tx, key, "created", os_user())
    typer.echo(visible(f"Made the {role} key {key.id} for {name}. It cannot be shown again."), err=True)
    typer.echo(secret)


@app.command("list")
def list_keys(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    from ..store import keys, open_store
    from ..store.clock import as_text

    def times_of(key: keys.Key) -> dict[str, str | None]:
        return {
            "created_at": as_text(key.created_at),
            "revoked_at": as_text(key.revoked_at) if key.revoked_at else None,
        }

    with open_store(store, create=False) as opened, opened.read() as tx:
        found = keys.every(tx)
    if as_json:
        typer.echo(json.dumps([asdict(key) | times_of(key) for key in found]))
        return
    for key in found:
        state = "revoked" if key.revoked_at else "active"
        name = f"{key.name}  (for {key.person})" if key.person else key.name
        typer.echo(visible(f"{key.id}  {key.role:8}  {state:7}  {as_text(key.created_at)[:10]}  {name}"))
    if not found:
        typer.echo("There are no keys.")


@app.command()
def revoke(
    key_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="From `keys list`.")] = None,
    person: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Sign this person out everywhere, and end their linked keys.")
    ] = None,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """End a key and its console sessions, or all of a person's, at once."""
    if key_id is not None and person is None:
        _revoke_key(key_id, store)
    elif person is not None and key_id is None:
        _revoke_person(_address(person), store)
    else:
        raise typer.BadParameter("give either a key's ID or --person ADDRESS")


def _revoke_key(key_id: str, store: str) -> None:
    from ..approvals.keyboard import os_user
    from ..engine.keys import record_key
    from ..store import keys, open_store

    with open_store(store, create=False) as opened, opened.write(durable=True) as tx:
        key = keys.by_id(tx, key_id) if key_id.isalnum() else None
        if revoked := key is not None and keys.revoke(tx, key_id):
            record_key(tx, key, "revoked", os_user())
    if not revoked:
        # Not quoted, since it may be the secret itself.
        typer.echo("No active key has that id. `openbox-governance keys list` shows the ids.", err=True)
        raise typer.Exit(1)
    typer.echo(f"Revoked {key_id}.")


def _revoke_person(address: str, store: str) -> None:
    from ..approvals.keyboard import os_user
    from ..engine.keys import revoke_person
    from ..store import open_store

    with open_store(store, create=False) as opened, opened.write(durable=True) as tx:
        sessions, keys = revoke_person(tx, address, os_user())
    if not (sessions or keys):
        typer.echo(visible(f"{address} has no open session and no active key in this store."), err=True)
        raise typer.Exit(1)
    ended = f"{sessions} session{'s' * (sessions != 1)} and {keys} key{'s' * (keys != 1)}"
    typer.echo(visible(f"Ended {ended} of {address}. Their votes and grants stay."))
    typer.echo("They can sign in again until you remove them at the identity provider.")


def _address(given: str) -> str:
    from ..policy.people import is_address

    if not is_address(address := given.strip()):
        fault = "it must be the address that the person signs in with, such as maria@example.com"
        raise typer.BadParameter(fault, param_hint="--person")
    return address
