"""The Pydantic AI adapter."""

from ..kit import require

require("pydantic-ai-slim", "2.82", "3", extra="pydantic-ai")

from .adapter import GovernanceCapability  # noqa: E402

__all__ = ["GovernanceCapability"]
