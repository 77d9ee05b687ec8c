"""Reading the durations and the arguments that are given to the `approvals` commands."""

import json
import math
from typing import Any

import typer

from ..plain_text import visible


def seconds_in(text: str | None) -> float | None:
    from ..policy.document import Node
    from ..policy.errors import Location, PolicyError
    from ..policy.scalars import duration

    if text is None:
        return None
    try:
        return duration(Node(Location("--for", 1), text), "it")
    except PolicyError:
        wanted = "give a duration above 0, such as 90s, 15m, 24h, 7d or 1h30m"
        raise typer.BadParameter(wanted, param_hint="--for") from None


def arguments_in(text: str | None) -> dict[str, Any] | None:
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


def _json(text: str, option: str) -> object:
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as fault:
        raise typer.BadParameter(f"it is not JSON: {visible(str(fault))}", param_hint=option) from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
