"""The adapter for LangChain's `create_agent`."""

from .. import support

_INSTALL = 'pip install "openbox-governance[langchain]"'
support.require("langchain", "1.7", "2", _INSTALL)
support.require("langgraph", "1.3", "2", _INSTALL)

from .middleware import GovernanceMiddleware  # noqa: E402

__all__ = ["GovernanceMiddleware"]
