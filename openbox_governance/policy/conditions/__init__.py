"""Conditions: CEL, checked at load and strict about types."""

from .bindings import Bindings
from .condition import Condition, Undecidable
from .tokens import InvalidCondition
from .values import kind_of

__all__ = ["Bindings", "Condition", "InvalidCondition", "Undecidable", "kind_of"]
