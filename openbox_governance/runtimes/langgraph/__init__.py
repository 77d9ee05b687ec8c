"""The adapter for a compiled LangGraph graph. The LangChain adapter stands on it, as LangChain does on LangGraph."""

from ..kit import require

require("langgraph", "1.3", "2", extra="langgraph")

from .adapter import govern  # noqa: E402

__all__ = ["govern"]
