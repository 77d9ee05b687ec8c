"""The options of the approvals commands, and how their text is read."""

import json
import math
from typing import Annotated, Any

import typer

from ...plain_text import visible

By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. The default is the system's user.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]
For = Annotated[str | None, typer.Option("--for", metavar="DURATION", help="How long it lasts: 15m, 8h, 7d.")]
Args = Annotated[str | None, typer.Option("--args", metavar="JSON", help="All the arguments, as a JSON object.")]


def person(by: str | None) -> str:
    from ...approvals.keyboard import os_user

    return os_user() if by is None else by


def seconds(text: str | None) -> float | None:
    from ...policy.document import Node
    from ...policy.errors import Location, PolicyError
    from ...policy.scalars import duration

    if text is None:
        return None
    try:
        return duration(Node(Location("--for", 1), text), "it")
    except PolicyError:
        wanted = "give a duration above 0, such as 90s, 15m, 24h, 7d or 1h30m"
        raise typer.BadParameter(wanted, param_hint="--for") from None


def arguments(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    if not isinstance(value := _json(text, "--args"), dict):
        raise typer.BadParameter('give a JSON object, such as {"amount": 20}', param_hint="--args")
    return value


def with_changes(args: dict[str, Any], changes: list[str]) -> dict[str, Any]:
    changed = dict(args)
    for change in changes:
        name, equals, text = change.partition("=")
        # A mistyped name would otherwise approve the very value that was meant to change.
        if not equals or name not in args:
            known = visible(", ".join(args)) or "none"
            raise typer.BadParameter(f"give NAME=VALUE for an argument ({known}), or use --args", param_hint="--set")
        changed[name] = text if isinstance(args[name], str) else _json(text, f"--set {visible(name)}")
    return changed


def _json(text: str, option: str) -> Any:
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as fault:
        raise typer.BadParameter(f"it is not JSON: {visible(str(fault))}", param_hint=option) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
