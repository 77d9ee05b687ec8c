"""Governance for OpenOPC's `NativeRuntimeV2`, and for the sub-agents that it spawns."""

from ..kit import require

# OpenOPC is not published, so `pip install opc` would fetch something else.
require("opc", "0.1.0", "0.1.1", source="PATH_OF_AN_OPENOPC_CLONE")

from .adapter import govern  # noqa: E402

__all__ = ["govern"]
