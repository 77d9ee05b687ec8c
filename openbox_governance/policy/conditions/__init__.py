"""Conditions: CEL, checked at load and strict about types."""

from .condition import Condition, Undecidable, kind_of
from .library import Bindings
from .tokens import InvalidCondition

__all__ = ["Bindings", "Condition", "InvalidCondition", "Undecidable", "kind_of"]
