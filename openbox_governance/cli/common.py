"""What the commands share: their options, and how they show progress."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..audit import Filter


StoreAddress = Annotated[str, typer.Option("--store", envvar="OPENBOX_STORE", help="The store: a path or a URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PolicyFor = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY_NAME=FILE", help="One agent's own policy, on top of the base. Repeat for others."),
]


# The options that narrow a list or an export.
Since = Annotated[
    str | None, typer.Option(help="From 2026-03, 2026-03-31, 2026-03-31T09:00+02:00 or 7d ago. UTC unless it says.")
]
Until = Annotated[str | None, typer.Option(help="Up to this time. A month or a day is included whole.")]
Tools = Annotated[list[str] | None, typer.Option("--tool", help="This tool. Repeat for any of several.")]
Verdicts = Annotated[
    list[str] | None,
    typer.Option("--verdict", help="Such as block, require_approval or approved. Repeat for any of several."),
]
Identity = Annotated[
    str | None, typer.Option(metavar="NAME", help="This identity: a key's name, or an embedded agent's.")
]
Shadow = Annotated[bool, typer.Option("--shadow", help="Only what a shadow rule would have stopped or held.")]
ContextFilter = Annotated[
    list[str] | None, typer.Option("--context", metavar="NAME=VALUE", help="This context. Repeat for all of several.")
]

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 5.0


def who_acts(by: str | None) -> str:
    """The name that `--by` gives, or else the system's user."""
    from ..approvals.keyboard import os_user

    return os_user() if by is None else by


def read_policy_for(pairs: Iterable[str]) -> dict[str, str]:
    """The files of `--policy-for`, by key name."""
    files: dict[str, str] = {}
    for pair in pairs:
        name, _, file = (part.strip() for part in pair.partition("="))
        if not (name and file and name.isprintable()):
            fault = f"{pair!r} is not KEY_NAME=FILE, such as support=support.yaml."
        elif name in files:
            fault = f"{name!r} is given two files. Put its rules in one."
        elif alike := [other for other in files if name.startswith(f"{other}/") or other.startswith(f"{name}/")]:
            fault = f"the rules of {name!r} and {alike[0]!r} could not be told apart. Use key names without a slash."
        else:
            files[name] = file
            continue
        raise typer.BadParameter(fault, param_hint="--policy-for")
    return files


def say_period(wanted: "Filter") -> None:
    """Print how `--since` and `--until` were understood."""
    from ..store.clock import as_text

    bounds = (("from", wanted.since), ("before", wanted.until))
    if said := [f"{word} {as_text(at)}" for word, at in bounds if at is not None]:
        typer.echo(f"Period (UTC): {', '.join(said)}.", err=True)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Report progress on standard error after the first second: a bar at a terminal, or else occasional lines."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    task, due = bar.add_task(doing), time.monotonic() + _QUIET_SECONDS

    def report(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if bar.console.is_terminal:
            bar.update(task, completed=done, total=total)
            bar.start()
        else:
            print(f"{doing}: {done:,} of {total:,}", file=sys.stderr)
            due = time.monotonic() + _LOG_SECONDS

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
