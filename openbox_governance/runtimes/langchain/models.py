"""Which model a request will reach, through LangChain's wrappers and settings."""

from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

from ..support import overriding_model


def model_name(request: ModelRequest[Any]) -> str | None:
    """None if the model has no name, or if any of several could answer."""
    return _name(request.model, request.model_settings, ensure_config())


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
