"""`policy test`: run a policy's own `tests:`."""

import json
from typing import Annotated

import typer

from ...defaults import DEFAULT_POLICY
from ...plain_text import visible
from ..arguments import DEFAULT_STORE, AsJson, StoreAddress


def test(
    file: Annotated[str, typer.Argument(help="The policy file.")] = DEFAULT_POLICY,
    as_json: AsJson = False,
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Run the tests in a policy file."""
    from ...policy import load_policy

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
