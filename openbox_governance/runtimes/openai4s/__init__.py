"""The OpenAI4S adapter."""

from ...installing import extra_command
from ..support import require

require("openai4s", "0.3.1", "0.4", extra_command("openai4s"))

from .agent import govern  # noqa: E402

__all__ = ["govern"]
