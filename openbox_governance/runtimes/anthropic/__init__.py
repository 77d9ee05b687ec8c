"""The adapter for the `anthropic` package's clients."""

from ..kit import require

require("anthropic", "2.25", "3", extra="anthropic")

from .adapter import govern  # noqa: E402

__all__ = ["govern"]
