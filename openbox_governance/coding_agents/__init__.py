"""Governs a coding agent through its hooks: one hook event in, one answer out.

`formats` reads and writes each agent's JSON, `work` says what its tools do, and `session` gets the verdicts.
"""

from .formats import FORMATS, Answer, refusal
from .session import Settings, answer

__all__ = ["FORMATS", "Answer", "Settings", "answer", "refusal"]
