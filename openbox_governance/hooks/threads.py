"""Hooks on threads."""

from .patches import Patches


def install(patches: Patches) -> None: ...
