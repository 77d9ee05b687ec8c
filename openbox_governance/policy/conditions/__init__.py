"""Conditions: CEL, checked at load and strict about types."""

from .bindings import Bindings
from .condition import Condition
from .postponing import Undecidable, stop_if_postponed, with_long_conditions_outside
from .tokens import InvalidCondition
from .values import kind_of

__all__ = [
    "Bindings",
    "Condition",
    "InvalidCondition",
    "Undecidable",
    "kind_of",
    "stop_if_postponed",
    "with_long_conditions_outside",
]
