"""Models that a governed run calls past its agents' flows: from a tool, a callback, a node or a summariser."""

from typing import Any

import wrapt
from google.adk.models import BaseLlm, FallbackModel
from google.genai.models import AsyncModels, Models

from ...governance import Governance
from .. import kit
from .invocation import current
from .model import GovernedModel, governed_model
from .unsupported import warn


def install() -> None:
    """Each model class has a method of its own, and ADK imports most of them only when they are used."""
    _wrap_models(BaseLlm)
    inherited = BaseLlm.__pydantic_init_subclass__.__func__  # type: ignore[attr-defined]

    def on_subclass(kind: type[BaseLlm], /, **options: Any) -> None:
        inherited(kind, **options)
        _wrap_models(kind)

    BaseLlm.__pydantic_init_subclass__ = classmethod(on_subclass)  # type: ignore[assignment,method-assign]
    for client in (Models, AsyncModels):
        for name in ("generate_content", "generate_content_stream"):
            wrapt.wrap_function_wrapper(client, name, _warn_of_client)


def _wrap_models(kind: type[Any]) -> None:
    # A `FallbackModel` only passes the call on, to models that are judged under their own names.
    if not issubclass(kind, GovernedModel | FallbackModel) and "generate_content_async" in vars(kind):
        wrapt.wrap_function_wrapper(kind, "generate_content_async", _gate)
    for each in kind.__subclasses__():
        _wrap_models(each)


def _owed_a_gate() -> Governance | None:
    run = current.get()
    return run.governance if run and not kit.is_in_model_call(run.governance) else None


def _gate(original: Any, model: BaseLlm, args: Any, options: Any) -> Any:
    if (governance := _owed_a_gate()) is None or isinstance(model, FallbackModel):
        return original(*args, **options)
    return governed_model(model, governance).generate_content_async(*args, **options)


def _warn_of_client(original: Any, _: object, args: Any, options: Any) -> Any:
    if _owed_a_gate():
        warn(
            "A google.genai client was called directly in a governed run, so that call is not masked, counted or "
            "recorded. Call one of ADK's models, such as Gemini, or make the call inside governance.model_call()."
        )
    return original(*args, **options)
