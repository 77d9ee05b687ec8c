"""Answers the OpenBox protocol from a policy and a store."""

from .engine import Engine

__all__ = ["Engine"]
