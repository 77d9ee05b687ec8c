"""Conditions: CEL, checked at load and strict about types."""

from .condition import Condition, Undecidable
from .library import Bindings
from .tokens import InvalidCondition

__all__ = ["Bindings", "Condition", "InvalidCondition", "Undecidable"]
