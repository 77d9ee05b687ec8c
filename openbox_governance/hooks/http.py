"""Hooks on http."""

from .patches import Patches


def install(patches: Patches) -> None: ...
