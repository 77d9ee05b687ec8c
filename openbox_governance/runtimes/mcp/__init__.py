"""A proxy that governs the tool calls between any MCP client and server."""

from ..kit import require

require("mcp", "2.4", "3", extra="mcp")

from .adapter import ServerEnded, relay  # noqa: E402
from .stdio import serve_stdio  # noqa: E402

__all__ = ["ServerEnded", "relay", "serve_stdio"]
