"""Hooks on files."""

from .patches import Patches


def install(patches: Patches) -> None: ...
