"""The adapter for the OpenAI Agents SDK."""

from ..kit import require

require("openai-agents", "0.28", "0.29", extra="openai-agents")

from .adapter import GovernedRunner  # noqa: E402

__all__ = ["GovernedRunner"]
