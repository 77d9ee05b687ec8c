"""Answers the OpenBox protocol from a policy and a store."""

from .engine import Engine
from .policies import LivePolicy

__all__ = ["Engine", "LivePolicy"]
