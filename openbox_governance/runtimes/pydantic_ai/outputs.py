"""An output function runs code on the model's arguments, so it is gated as a tool is."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from openbox_core.errors import OpenBoxConfigError
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.output import OutputContext

from ...governance import Governance
from .. import kit
from ..kit import Binding, Refusal, ToolCall, fields_of


@dataclass
class _Processing:
    stack: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    call: ToolCall | None = None


# By the id of the capability, since an agent may have several.
_processing: ContextVar[Mapping[int, _Processing]] = ContextVar("openbox_output")


class OutputGate(AbstractCapability[Any]):
    """The row opens in the last `before` hook and closes in the first `after` hook, right around the function."""

    governance: Governance
    is_duplicate: bool

    def bound(self) -> contextlib.AbstractContextManager[None]:
        raise NotImplementedError

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        if self.is_duplicate or not output_context.has_function:
            return await handler(output)
        processing = _Processing()
        try:
            with self.bound(), Binding(_processing, {**_processing.get({}), id(self): processing}):
                async with processing.stack:
                    return await handler(output)
        except Refusal as refusal:
            raise ModelRetry(kit.tell_model(refusal)) from None

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        if self.is_duplicate or not output_context.has_function:
            return output
        if output_context.function_name is None:
            raise OpenBoxConfigError(
                "An output function cannot be gated, because Pydantic AI does not give its name. "
                "List a named function in output_type itself, not in a NativeOutput or PromptedOutput union."
            )
        name, processing = _sole_argument(output_context, output), _processing.get()[id(self)]
        args = output if name is None else {name: output}
        call = self.governance.activity(output_context.function_name, args, validate=_refuse_edit)
        processing.call = await processing.stack.enter_async_context(call)
        return dict(call.args) if name is None else call.args[name]

    async def after_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        processing = _processing.get({}).get(id(self))
        if processing is None or processing.call is None:
            return output
        processing.call.result = output
        await processing.stack.aclose()
        return processing.call.result

    async def on_output_process_error(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, error: Exception
    ) -> Any:
        processing = _processing.get({}).get(id(self))
        if processing is not None and processing.call is not None:
            processing.call.failure = error  # another capability may yet turn it into a result
        raise error


def function_names(spec: Any) -> Iterator[str]:
    """The names that an agent's `output_type` may be gated under."""
    if isinstance(spec, list | tuple):
        for each in spec:
            yield from function_names(each)
    elif hasattr(spec, "__name__"):
        yield spec.__name__
    else:
        yield from function_names(
            [getattr(spec, n) for n in ("output", "outputs", "output_function") if hasattr(spec, n)]
        )


def _sole_argument(context: OutputContext, output: Any) -> str | None:
    """The runtime passes a function's only argument bare, and several as a dict."""
    names = list(context.object_def.json_schema.get("properties", ())) if context.object_def else []
    if isinstance(output, dict) and (len(names) != 1 or list(output) == names):
        return None
    return names[0] if len(names) == 1 and fields_of(output) is None else "output"


def _refuse_edit(_: Mapping[str, Any]) -> None:
    raise ValueError("an output function's arguments cannot be edited; approve or reject them as they are")
