"""The OpenAI4S adapter."""

from ..support import require

require("openai4s", "0.3.1", "0.4", 'pip install "openbox-governance[openai4s]"')

from .agent import govern  # noqa: E402

__all__ = ["govern"]
