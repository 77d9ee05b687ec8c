"""`openbox-governance policy`, which checks a policy before it ships, and `init`, which writes a first one."""

import json
import shlex
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..defaults import DEFAULT_POLICY, DEFAULT_STORE
from ..plain_text import visible
from .common import (
    AsJson,
    ContextFilter,
    Identity,
    PolicyFor,
    Since,
    StoreAddress,
    Tools,
    Until,
    progress,
    read_policy_for,
)
from .policy_history import history, show

if TYPE_CHECKING:
    from ..authoring.replay import Outcome

app = typer.Typer(help="Check, test and draft policies, and see which were in force.", no_args_is_help=True)
app.command()(history)
app.command()(show)


def init(
    file: Annotated[Path, typer.Argument(help="Where to write the policy.")] = Path(DEFAULT_POLICY),
    starter: Annotated[str, typer.Option(help="Which policy to start from.")] = "basic",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Write a first policy, with tests."""
    from ..authoring.starter import write_starter

    for path in write_starter(starter, file, force=force):
        typer.echo(visible(f"Wrote {path}"))
    advice = "Add the programs that your project uses" if starter == "coding" else "Put your own tools in it"
    typer.echo(visible(f"{advice}, then run: openbox-governance policy test {shlex.quote(str(file))}"))


@app.command()
def lint(
    file: Annotated[str, typer.Argument(help="The policy file.")] = DEFAULT_POLICY,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on notes too.")] = False,
    as_json: AsJson = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Check a policy for mistakes."""
    from ..policy.lint import lint as findings_in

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


@app.command()
def test(
    file: Annotated[str, typer.Argument(help="The policy file.")] = DEFAULT_POLICY,
    as_json: AsJson = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run the tests in a policy file."""
    from ..policy import load_policy

    policy = load_policy(file)
    results = []
    for example in policy.examples:
        decision = policy.decide(example.action, example)
        fault = example.fault(decision)
        result = {"name": example.name, "line": example.place.line, "passed": fault is None, "fault": fault}
        results.append(result | {"verdict": decision.verdict, "rule_id": decision.rule_id})
        if not as_json:
            typer.echo(visible(f"FAIL {example.place}: {example.name}: {fault}" if fault else f"ok   {example.name}"))
    failed = sum(not result["passed"] for result in results)
    typer.echo(json.dumps(results) if as_json else f"{len(results) - failed} passed, {failed} failed.")
    if not results:
        typer.echo(f'{visible(file)} has no tests. Add "tests", such as [{{tool: wipe, expect: block}}].', err=True)
    raise typer.Exit(int(failed > 0 or not results))


@app.command()
def replay(
    file: Annotated[str, typer.Argument(help="The policy to try.")] = DEFAULT_POLICY,
    policy_for: PolicyFor = None,
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    context: ContextFilter = None,
    identity: Identity = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the recorded calls whose verdict a policy would change."""
    from ..audit import read_filter
    from ..audit.reading import event_of
    from ..authoring.replay import replay
    from ..policy import load_policy
    from ..store import open_store

    policy, wanted = load_policy(file), read_filter(since, until, tool or (), (), context or (), identity=identity)
    own = {name: load_policy(each) for name, each in read_policy_for(policy_for or ()).items()}
    if policy.shadow:
        typer.echo("This policy is in shadow mode, so it refuses nothing. Remove `mode` to try its rules.", err=True)
    counts = Counter(dict.fromkeys(("same", "changed", "undecidable", "erased"), 0))
    listed = []
    with open_store(store, create=False) as opened, progress("Replaying") as report:
        for outcome in replay(policy, opened, wanted, report, own):
            counts[group := _group(outcome)] += event_of(outcome.record).repeats or 1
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


def _row(outcome: "Outcome") -> dict[str, object]:
    from ..audit.reading import event_of
    from ..store.clock import as_text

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
        **({"repeats": repeats} if (repeats := event_of(record).repeats) else {}),
    }


def _line(row: dict[str, object]) -> str:
    what = f"{row['kind']} {row['name'] or ''}".rstrip()
    what += f" (repeats: {row['repeats']:,})" if "repeats" in row else ""
    why = f"{row['rule_id']}: {row['reason']}" if row["rule_id"] else row["reason"]
    return f"{row['at']}  {row['run_id']}  {what}  {row['was']} -> {row['verdict']}  {why}".rstrip()


@app.command()
def learn(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the draft here.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")] = False,
    since: Since = None,
    until: Until = None,
    tool: Tools = None,
    context: ContextFilter = None,
    identity: Identity = None,
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Draft a policy that allows what recorded runs did, and no more."""
    import yaml

    from ..audit import read_filter
    from ..authoring.learn import draft_policy
    from ..authoring.starter import write_policy
    from ..store import open_store

    wanted = read_filter(since, until, tool or (), (), context or (), identity=identity)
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
