"""`openbox-governance policy`: check a policy before it ships."""

import typer

from .learn import learn
from .lint import lint
from .replay import replay
from .test import test

app = typer.Typer(help="Check, test and draft policies.", no_args_is_help=True)
app.command()(lint)
app.command()(test)
app.command()(replay)
app.command()(learn)
