"""The adapter for Google's Agent Development Kit."""

from ..kit import require

require("google-adk", "2.17", "2.18", extra="google-adk")

from .adapter import GovernancePlugin  # noqa: E402

__all__ = ["GovernancePlugin"]
