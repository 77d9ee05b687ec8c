"""A policy file becomes rules, and rules turn an action into a decision. No I/O once loaded."""

from .errors import PolicyError
from .loading import load_policy
from .rules import Action, Decision, Policy

__all__ = ["Action", "Decision", "Policy", "PolicyError", "load_policy"]
