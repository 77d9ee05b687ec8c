"""The adapter for the `openai` package's clients."""

from ..kit import require

require("openai", "3.76", "4", extra="openai")

from .adapter import govern  # noqa: E402

__all__ = ["govern"]
