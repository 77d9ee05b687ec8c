"""Answers the OpenBox protocol from a policy and a store."""

from .engine import Engine
from .live_policy import LivePolicy

__all__ = ["Engine", "LivePolicy"]
