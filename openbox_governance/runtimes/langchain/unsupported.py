"""Warnings of what a provider would do where no gate stands."""

import warnings
from typing import Any

from langchain.agents.middleware import ModelRequest


def check_request(request: ModelRequest[Any]) -> None:
    hosted = [str(t.get("name") or t.get("type") or next(iter(t), "")) for t in request.tools if isinstance(t, dict)]
    if hosted:
        warnings.warn(
            f"The provider runs {', '.join(hosted)} itself, so no policy can gate it. "
            "Give the agent a tool of your own in its place.",
            stacklevel=2,
        )
    settings = request.model_settings.keys() | (getattr(request.model, "model_kwargs", None) or {}).keys()
    if getattr(request.model, "use_previous_response_id", False) or settings & {"previous_response_id", "conversation"}:
        warnings.warn(
            "The provider keeps this conversation, so its earlier turns cannot be screened or masked. "
            "Send the history in messages.",
            stacklevel=2,
        )
