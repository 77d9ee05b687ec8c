"""`openbox-governance runs`: list runs, and show one."""

import json
from dataclasses import asdict
from itertools import islice
from typing import Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, ContextFilter, Identity, Shadow, Since, StoreAddress, Tools, Until, Verdicts, say_period
from .store import current_store

app = typer.Typer(help="See what agents did.", no_args_is_help=True, rich_markup_mode=None)

_Rules = Annotated[list[str] | None, typer.Option("--rule", metavar="ID", help="This rule. Repeat for any of several.")]
_Statuses = Annotated[
    list[str] | None, typer.Option("--status", help="Such as running, paused or failed. Repeat for any of several.")
]
_ShadowVerdicts = Annotated[
    list[str] | None,
    typer.Option("--shadow-verdict", help="What a shadow rule would have said: require_approval, block or halt."),
]


@app.command("list")
def list_(
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    verdict: Verdicts = None,
    context: ContextFilter = None,
    shadow: Shadow = False,
    shadow_verdict: _ShadowVerdicts = None,
    rule: _Rules = None,
    status: _Statuses = None,
    identity: Identity = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many runs to list.")] = 50,
    after: Annotated[str | None, typer.Option(metavar="ID", help="Go on after this run.")] = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from ..audit import list_runs, read_filter
    from .printing import print_runs

    wanted = read_filter(
        since,
        until,
        tool or (),
        verdict or (),
        context or (),
        shadow=shadow,
        identity=identity,
        rules=rule or (),
        shadow_verdicts=shadow_verdict or (),
        statuses=status or (),
    )
    with current_store(store) as opened:
        found = list(islice(list_runs(opened, wanted, after), limit + 1))
    say_period(wanted)
    if as_json:
        typer.echo(json.dumps([asdict(run) for run in found[:limit]], indent=2))
    else:
        print_runs(found[:limit])
    if len(found) > limit:
        typer.echo(f"There are more. Go on with --after {visible(found[limit - 1].run_id)}", err=True)


@app.command()
def show(
    run_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A run's id, or its first characters. By default the newest.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show one run as a tree."""
    from ..audit import newest_run, run_tree
    from .printing import print_run

    with current_store(store) as opened:
        prefix = newest_run(opened) if run_id is None else run_id.strip()
        if as_json:
            typer.echo(json.dumps(asdict(run_tree(opened, prefix)), indent=2))
        else:
            print_run(opened, prefix, full=full)
