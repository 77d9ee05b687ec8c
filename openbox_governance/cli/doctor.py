"""`openbox-governance doctor`."""

import dataclasses
import json
from typing import Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, StoreAddress


def doctor(
    policy: Annotated[str | None, typer.Option(help="The policy file, if it is not the usual one.")] = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Check the policy or the server, the store and the runtime."""
    from .checks import check_setup

    checks = list(check_setup(policy, store))
    if as_json:
        typer.echo(json.dumps([dataclasses.asdict(check) for check in checks], indent=2))
    else:
        for check in checks:
            typer.echo(f"{'ok' if check.ok else 'FAULT':<6} {check.name:<9} {visible(check.message)}")
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)
