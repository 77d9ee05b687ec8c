"""The OpenAI4S adapter."""

from ..kit import require

require("openai4s", "0.3.1", "0.4", extra="openai4s")

from .adapter import govern  # noqa: E402

__all__ = ["govern"]
