"""A policy file becomes rules, and rules turn an action into a decision. No I/O once loaded."""

from .decisions import Action, Charge, Decision, Facts
from .errors import PolicyError
from .loading import load_policy, load_policy_text
from .policy import Policy
from .quorum import Quorum
from .redaction import Unscannable

__all__ = [
    "Action",
    "Charge",
    "Decision",
    "Facts",
    "Policy",
    "PolicyError",
    "Quorum",
    "Unscannable",
    "load_policy",
    "load_policy_text",
]
