"""Hooks on processes."""

from .patches import Patches


def install(patches: Patches) -> None: ...
