"""`policy lint`: load a policy, and point at the parts that do nothing."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from ...defaults import DEFAULT_POLICY
from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress


def lint(
    file: Annotated[str, typer.Argument(help="The policy file.")] = DEFAULT_POLICY,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on notes too.")] = False,
    as_json: AsJson = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Check a policy for mistakes."""
    from ...policy.lint import lint as findings_in

    findings = findings_in(file)
    failed = any(strict or finding.level != "note" for finding in findings)
    if as_json:
        typer.echo(json.dumps([asdict(finding) for finding in findings]))
    else:
        for finding in findings:
            typer.echo(f"{finding.level}: {visible(finding.message)}")
        if not failed:
            typer.echo(f"{visible(file)} is valid.")
    raise typer.Exit(int(failed))
