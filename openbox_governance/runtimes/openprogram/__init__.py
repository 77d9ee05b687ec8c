"""Governance for OpenProgram agents, and for every sub-agent that they start."""

from ..kit import require

require("openprogram", "0.5.0", "0.5.1")

from .adapter import govern  # noqa: E402

__all__ = ["govern"]
