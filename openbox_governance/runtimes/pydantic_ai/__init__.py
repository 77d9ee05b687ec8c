"""The Pydantic AI adapter."""

from ...installing import extra_command
from ..support import require

require("pydantic-ai-slim", "2.82", "3", extra_command("pydantic-ai"))

from .capability import GovernanceCapability  # noqa: E402

__all__ = ["GovernanceCapability"]
