"""Hooks on db."""

from .patches import Patches


def install(patches: Patches) -> None: ...
