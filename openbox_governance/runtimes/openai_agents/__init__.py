"""The adapter for the OpenAI Agents SDK."""

from ..support import require

require("openai-agents", "0.28", "0.29", 'pip install "openbox-governance[openai-agents]"')

from .runner import GovernedRunner  # noqa: E402

__all__ = ["GovernedRunner"]
