"""Masks the history before a filter or a nested handoff reads it.

Each of them can fold the turns into one text, in which the model's gate would not find what it has to mask.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from agents import Handoff, HandoffInputData, RunConfig, nest_handoff_history
from agents.memory.session_settings import resolve_session_limit
from agents.run_config import CallModelData, ModelInputData

from ...governance import Governance
from .. import kit
from . import _compat
from .messages import CHAT, items_of

# The runtime does not tell a handoff the config of its run.
run_config: ContextVar[RunConfig | None] = ContextVar("openbox_openai_agents_config", default=None)


def masking_model_filter(given: Callable[[CallModelData[Any]], Any], governance: Governance) -> Any:
    """A `call_model_input_filter` that gives `given` the masked input."""

    def masking(data: CallModelData[Any]) -> Any:
        masked = ModelInputData(_masked(data.model_data.input, governance), data.model_data.instructions)
        return given(CallModelData(masked, data.agent, data.context))

    return masking


def needs_masking(handoff: Handoff[Any, Any], governance: Governance) -> bool:
    """Whether the run has masks, and this handoff would have its history filtered or nested."""
    return kit.has_masks(governance) and _filter_of(handoff) is not None


def masking_handoff_filter(handoff: Handoff[Any, Any], governance: Governance) -> Callable[[HandoffInputData], Any]:
    """An `input_filter` that masks the history, and then does what the runtime would have done with it."""

    def masking(data: HandoffInputData) -> Any:
        if not isinstance(data.input_history, str):  # a lone prompt was masked as the run began
            data = data.clone(input_history=tuple(_masked(list(data.input_history), governance)))
        given = _filter_of(handoff)
        return data if given is None else given(data)

    return masking


async def filtered_session_items(options: dict[str, Any]) -> list[Any]:
    """The session's items, if `call_model_input_filter` would read them before any model call has had them judged."""
    session, config = options.get("session"), options["run_config"]
    if session is None or config.call_model_input_filter is None:
        return []
    own_limit = resolve_session_limit(None, config.session_settings)
    limit = resolve_session_limit(own_limit, getattr(session, "session_settings", None))
    return items_of(await _compat.session_items(session, limit, options.get("context")))


def _filter_of(handoff: Handoff[Any, Any]) -> Callable[[HandoffInputData], Any] | None:
    config = run_config.get() or RunConfig()
    given = config.handoff_input_filter if handoff.input_filter is None else handoff.input_filter
    nests = config.nest_handoff_history if handoff.nest_handoff_history is None else handoff.nest_handoff_history
    if given is None and nests:
        return lambda data: nest_handoff_history(data, history_mapper=config.handoff_history_mapper)
    return given


def _masked(items: list[Any], governance: Governance) -> list[Any]:
    run = kit.current_run(governance)
    return CHAT.masked(items_of(items), run) if run is not None and kit.has_masks(governance) else items
