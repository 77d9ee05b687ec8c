"""`openbox-governance policy learn`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from ..progress import progress
from ..runs.filters import Context, Since, Tools, Until


def learn(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the draft here.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")] = False,
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    context: Context = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Draft a policy that allows what recorded runs did, and no more."""
    import yaml

    from ...audit import read_filter
    from ...authoring.learn import draft_policy
    from ...authoring.starter import write_policy
    from ...store import open_store

    wanted = read_filter(since, until, tool or (), (), context or ())
    with open_store(store, create=False) as opened, progress("Reading") as report:
        text = draft_policy(opened, wanted, report)
    if as_json:
        text = json.dumps(yaml.safe_load(text), indent=2, ensure_ascii=False) + "\n"
    if output is None:
        # A policy is UTF-8, whatever the terminal's encoding.
        typer.echo(text.encode(), nl=False)
    else:
        write_policy(output, text, force=force)
        typer.echo(visible(f"Wrote {output}"), err=True)
