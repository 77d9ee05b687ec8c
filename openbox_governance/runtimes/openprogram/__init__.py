"""Governance for OpenProgram agents, and for every sub-agent that they start."""

from ...installing import install_command
from ..support import require

require("openprogram", "0.5.0", "0.5.1", install_command("openprogram==0.5.0"))

from .agent import govern  # noqa: E402

__all__ = ["govern"]
