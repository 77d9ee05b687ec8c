"""Wrappers of several `Governance` objects around one thing. Each keeps one layer, in the order of first wrapping."""

from typing import Any

from ...governance import Governance


def has_inner_layer(wrapper: Any, kind: type, inside: str, governance: Governance) -> bool:
    """Whether `governance` already has a layer below the outermost. `inside` names the attribute that leads down."""
    # `type`, because a governed registry gives the `__class__` of the one that it wraps.
    while issubclass(type(wrapper), kind):
        wrapper = getattr(wrapper, inside)
        if issubclass(type(wrapper), kind) and wrapper._governance is governance:
            return True
    return False
