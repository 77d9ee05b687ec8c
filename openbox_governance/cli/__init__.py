"""The `openbox-governance` command. Exit status: 0 fine, 1 a finding, 2 misuse."""

from .app import main

__all__ = ["main"]
