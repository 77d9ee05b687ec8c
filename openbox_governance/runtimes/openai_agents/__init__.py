"""The adapter for the OpenAI Agents SDK."""

from ...installing import extra_command
from ..support import require

require("openai-agents", "0.28", "0.29", extra_command("openai-agents"))

from .runner import GovernedRunner  # noqa: E402

__all__ = ["GovernedRunner"]
