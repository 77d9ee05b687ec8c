"""A proxy that governs the tool calls between any MCP client and server."""

from ...installing import extra_command
from ..support import require

require("mcp", "2.4", "3", extra_command("mcp"))

from .connection import ServerEnded, relay  # noqa: E402
from .stdio import serve_stdio  # noqa: E402

__all__ = ["ServerEnded", "relay", "serve_stdio"]
