"""Warnings and errors for the ways to a model or a tool where no gate stands."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM

from ..kit import Patches, UnsupportedRuntime
from . import _compat
from .graph_run import GraphRun, in_governed_graph


def install(patches: Patches) -> None:
    for name in ("generate", "agenerate", "stream", "astream"):
        patches.wrap(BaseLLM, name, in_governed_graph(_warn_of_text_model))
    for name in _compat.EVENT_STREAMS:
        patches.wrap(BaseChatModel, name, in_governed_graph(_refuse_event_stream))


def _warn_of_text_model(original: Any, run: GraphRun, model: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    warnings.warn(
        f"{type(model).__name__} is not a chat model, so its calls are not gated, masked or counted. Use a chat model.",
        stacklevel=2,
    )
    return original(model, *args, **kwargs)


def _refuse_event_stream(*_: object, **__: object) -> None:
    raise UnsupportedRuntime(
        'A chat model\'s stream_events(version="v3") cannot be governed. Call its stream or astream in this node.'
    )


def check_request(model: Any, settings: Mapping[str, Any], hosted_tools: Sequence[Mapping[str, Any]]) -> None:
    hosted = [str(tool.get("name") or tool.get("type") or next(iter(tool), "")) for tool in hosted_tools]
    if hosted:
        warnings.warn(
            f"The provider runs {', '.join(hosted)} itself, so no policy can gate it. "
            "Give the agent a tool of your own in its place.",
            stacklevel=2,
        )
    names = settings.keys() | (getattr(model, "model_kwargs", None) or {}).keys()
    if getattr(model, "use_previous_response_id", False) or names & {"previous_response_id", "conversation"}:
        warnings.warn(
            "The provider keeps this conversation, so its earlier turns cannot be screened or masked. "
            "Send the history in messages.",
            stacklevel=2,
        )
