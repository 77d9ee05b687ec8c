"""`openbox-governance audit`."""

import typer

from .erase import erase, prune
from .export import export
from .verify import head, verify

audit = typer.Typer(help="Prove, export and erase the record.", no_args_is_help=True, rich_markup_mode=None)
for _command in (verify, head, export, erase, prune):
    audit.command()(_command)
