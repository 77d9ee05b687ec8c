"""What to tell someone who lacks a package."""

import shlex
import sys


def install_command(requirement: str) -> str:
    """With this very Python's pip, which finds our package installed and does not look for one of its name."""
    return shlex.join([sys.executable or "python", "-m", "pip", "install", requirement])


def extra_command(extra: str) -> str:
    return install_command(f"openbox-governance[{extra}]")
