"""The tree of commands. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import NoReturn

import typer
from openbox_core.errors import OpenBoxError

from ..plain_text import visible
from ..version import __version__
from . import approval_history, approvals, audit, freeze, hook, keys, policy, runs, store
from .demo import demo
from .doctor import doctor
from .mcp import mcp
from .serve import serve

app = typer.Typer(
    help="Check what an AI agent does against a policy before it happens, and keep a record.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with locals could show a key
    rich_markup_mode=None,
)
app.command()(demo)
app.command(context_settings={"allow_extra_args": True})(serve)
app.command()(policy.init)
app.command()(doctor)
app.command(context_settings={"allow_interspersed_args": False})(mcp)
app.add_typer(policy.app, name="policy")
app.add_typer(keys.app, name="keys")
app.add_typer(store.app, name="store")
app.add_typer(runs.app, name="runs")
app.add_typer(audit.app, name="audit")
approvals.app.command()(approval_history.history)
approvals.app.command()(approval_history.show)
app.add_typer(approvals.app, name="approvals")
app.add_typer(freeze.app, name="freeze")
app.add_typer(hook.app, name="hook")


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        typer.echo(__version__)
        raise typer.Exit


def main() -> None:
    if sys.argv[1:] and sys.argv[1].partition("=")[0] == "--store":
        _misuse("--store goes after the command, as in: openbox-governance approvals list --store PATH")
    try:
        app(prog_name="openbox-governance")
    except OpenBoxError as error:
        more = len(getattr(error, "others", ()))
        _misuse(
            str(error) + (f"\n`openbox-governance policy lint` lists this mistake and {more} more." if more else "")
        )


def _misuse(message: str) -> NoReturn:
    typer.echo("\n".join(map(visible, message.splitlines())), err=True)
    sys.exit(2)
