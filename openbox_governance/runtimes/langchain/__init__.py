"""The adapter for LangChain's `create_agent`."""

from ...installing import extra_command
from ..support import require

_INSTALL = extra_command("langchain")
require("langchain", "1.7", "2", _INSTALL)
require("langgraph", "1.3", "2", _INSTALL)

from .middleware import GovernanceMiddleware  # noqa: E402

__all__ = ["GovernanceMiddleware"]
