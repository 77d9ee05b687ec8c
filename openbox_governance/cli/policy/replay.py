"""`openbox-governance policy replay`."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...defaults import DEFAULT_POLICY
from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress
from ..progress import progress
from ..runs.filters import Context, Since, Tools, Until

if TYPE_CHECKING:
    from ...authoring.replay import Outcome


def replay(
    file: Annotated[str, typer.Argument(help="The policy to try.")] = DEFAULT_POLICY,
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    context: Context = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the recorded calls whose verdict a policy would change."""
    from ...audit import read_filter
    from ...authoring.replay import replay
    from ...policy import load_policy
    from ...store import open_store

    policy, wanted = load_policy(file), read_filter(since, until, tool or (), (), context or ())
    if policy.shadow:
        typer.echo("This policy is in shadow mode, so it refuses nothing. Remove `mode` to try its rules.", err=True)
    counts = Counter(dict.fromkeys(("same", "changed", "undecidable", "erased"), 0))
    listed = []
    with open_store(store, create=False) as opened, progress("Replaying") as report:
        for outcome in replay(policy, opened, wanted, report):
            counts[group := _group(outcome)] += 1
            if group in ("changed", "undecidable"):
                if as_json:
                    listed.append(_row(outcome))
                else:
                    typer.echo(visible(_line(_row(outcome))))
    if as_json:
        typer.echo(json.dumps({**counts, "calls": listed}, indent=2))
    else:
        typer.echo("{changed:,} would change, {undecidable:,} undecidable, {same:,} the same.".format_map(counts))
        if counts["erased"]:
            typer.echo(f"{counts['erased']:,} more were erased: undecidable, and not counted by `after` or `limit`.")
    raise typer.Exit(1 if counts["changed"] or counts["undecidable"] else 0)


def _group(outcome: "Outcome") -> str:
    if not outcome.record.body:
        return "erased"
    return "undecidable" if outcome.verdict == "undecidable" else "changed" if outcome.differs else "same"


def _row(outcome: "Outcome") -> dict[str, Any]:
    from ...store.clock import as_text

    record = outcome.record
    return {
        "id": record.id,
        "at": as_text(record.at),
        "run_id": record.run_id,
        "kind": record.kind,
        "name": record.name,
        "was": record.verdict,
        "was_rule_id": record.rule_id,
        "verdict": outcome.verdict,
        "rule_id": outcome.rule_id,
        "reason": outcome.reason,
    }


def _line(row: dict[str, Any]) -> str:
    what = f"{row['kind']} {row['name'] or ''}".rstrip()
    why = f"{row['rule_id']}: {row['reason']}" if row["rule_id"] else row["reason"]
    return f"{row['at']}  {row['run_id']}  {what}  {row['was']} -> {row['verdict']}  {why}".rstrip()
