"""`python -m openbox_governance` is the `openbox-governance` command."""

from .cli import main

main()
