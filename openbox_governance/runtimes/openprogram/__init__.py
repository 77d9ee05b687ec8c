"""Governance for OpenProgram agents, and for every sub-agent that they start."""

from .. import support

support.require("openprogram", "0.5.0", "0.5.1", "pip install openprogram==0.5.0")

from .agent import govern  # noqa: E402

__all__ = ["govern"]
