"""The Pydantic AI adapter."""

from .. import support

support.require("pydantic-ai-slim", "2.82", "3", 'pip install "openbox-governance[pydantic-ai]"')

from .capability import GovernanceCapability  # noqa: E402

__all__ = ["GovernanceCapability"]
