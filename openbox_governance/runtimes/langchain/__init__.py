"""The adapter for LangChain's `create_agent`."""

from ..kit import require

require("langchain", "1.7", "2", extra="langchain")
require("langgraph", "1.3", "2", extra="langchain")

from .adapter import GovernanceMiddleware  # noqa: E402

__all__ = ["GovernanceMiddleware"]
