"""What any call to a chat model needs: its model's name, its usage, and who may hear its tokens."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langchain_core.runnables.configurable import DynamicRunnable

from ...governance import Governance
from ..kit import Binding, ModelCall, Reply, overriding_model
from . import _compat

_sent_by: ContextVar[Governance | None] = ContextVar("openbox_model_sent_by", default=None)


@contextlib.contextmanager
def sending(governance: Governance, call: ModelCall) -> Iterator[None]:
    """Around a request that has passed its gate. A model that hands it on to another is not gated again."""
    config = var_child_runnable_config.get() or {}
    config = config | {"callbacks": watched(config.get("callbacks"), call)}
    with Binding(_sent_by, governance), Binding(var_child_runnable_config, config):
        yield


def is_sending(governance: Governance) -> bool:
    return _sent_by.get() is governance


def watched(callbacks: Callbacks, call: ModelCall) -> Callbacks:
    """The callbacks that hear the model's tokens during this call."""
    if not (call.holds_text or call.needs_usage):
        return callbacks
    # Without its streaming callbacks, a reader gets the node's screened message whole.
    heard = without_readers(callbacks) if call.holds_text else callbacks
    if not isinstance(heard, BaseCallbackManager):
        return [*(heard or ()), _FirstToken(call)]
    heard = heard.copy()
    heard.add_handler(_FirstToken(call))
    return heard


def without_readers(callbacks: Callbacks) -> Callbacks:
    """A copy without the callbacks that feed the graph's stream."""
    if not isinstance(callbacks, BaseCallbackManager):
        return [handler for handler in callbacks or () if not _compat.is_stream_reader(handler)]
    copied = callbacks.copy()
    for handler in filter(_compat.is_stream_reader, [*copied.handlers, *copied.inheritable_handlers]):
        copied.remove_handler(handler)
    return copied


class _FirstToken(BaseCallbackHandler):
    """Tells a stream that broke off, which is billed, from a request that was turned away."""

    run_inline = True

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    def on_llm_new_token(self, *_: object, **__: object) -> None:
        self._call.is_answering = True


def usage_in(message: AIMessage | None) -> Reply:
    if message is None:
        return Reply()
    usage: Any = message.usage_metadata or {}
    return Reply(
        model=message.response_metadata.get("model_name"),
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        total_tokens=usage.get("total_tokens"),
        cached_input_tokens=(usage.get("input_token_details") or {}).get("cache_read"),
    )


def required_tool(choice: Any) -> Any:
    """The tool that a request's `tool_choice` names."""
    return choice.get("function", choice).get("name") if isinstance(choice, dict) else choice


def model_name(model: Any, settings: Mapping[str, Any]) -> str | None:
    """The model that a request will reach. None if it has no name, or if any of several could answer."""
    return _name(model, settings, ensure_config())


def asking_for_usage(model: Any) -> Any:
    """`ChatOpenAI` leaves `stream_usage` unset for any address but OpenAI's, and its streams then report none."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": asking_for_usage(model.bound)})
    is_unset = vars(model).get("stream_usage", False) is None
    return model.model_copy(update={"stream_usage": True}) if is_unset else model


def _name(model: Any, settings: Mapping[str, Any], config: Any) -> str | None:
    if isinstance(model, RunnableWithFallbacks):
        names = {_name(each, settings, config) for each in model.runnables}
        return names.pop() if len(names) == 1 else None
    if isinstance(model, RunnableBindingBase):
        return _name(model.bound, {**model.kwargs, **settings}, merge_configs(model.config, config))
    if isinstance(model, DynamicRunnable):
        return _name(model.prepare(config)[0], settings, config)
    own = {"extra_body": getattr(model, "extra_body", None), **(getattr(model, "model_kwargs", None) or {})}
    fields = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    names_given = (overriding_model({**own, **settings}), *fields)
    return next((name for name in names_given if isinstance(name, str)), None)
