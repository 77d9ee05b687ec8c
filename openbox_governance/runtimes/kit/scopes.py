"""What an adapter may ask about a scope and its run, and how it closes a scope that it opened by hand."""

import contextlib
from typing import Any, TypeVar

from ...errors import Refusal
from ...governance import Governance
from ...run.endings import overrides
from ...run.frames import frame_in, frames, open_frame
from ...run.model_call import ModelCall
from ...run.pause import PausableScope
from ...run.scope import Scope
from ...run.state import RunState
from ...run.tool_call import ToolCall

T = TypeVar("T")


class closing(contextlib.AbstractAsyncContextManager[None]):
    """Closes an open scope with the block's error, if any. It does not bind the scope, so the block may `yield`."""

    def __init__(self, scope: Scope[Any]) -> None:
        self._scope = scope

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._scope.close(error)


def has_opened(scope: PausableScope) -> bool:
    """Whether the scope got as far as starting its run. If it did, it must be closed."""
    return scope.frame is not None


def run_of(scope: PausableScope | ToolCall) -> RunState:
    """The run of a scope that has opened."""
    return scope.run


def run_id_of(scope: PausableScope | ToolCall) -> str:
    return scope.run.run_id


def current_run(governance: Governance) -> RunState | None:
    """The innermost open run of this `Governance` around the calling code."""
    frame = frame_in(governance._kernel)
    return frame.run if frame else None


def has_masks(governance: Governance) -> bool:
    """Whether the current run has masked or withheld anything."""
    run = current_run(governance)
    return run is not None and bool(run.masks)


def enclosing_runs() -> list[RunState]:
    """The runs of any `Governance` around the calling code, from the outermost inwards."""
    return list(dict.fromkeys(frame.run for frame in frames()))[::-1]


def is_in_run() -> bool:
    """Whether a run that is opened here would be a sub-agent."""
    return open_frame() is not None


def is_in_call(governance: Governance) -> bool:
    """Whether the calling code is inside a tool call or a model call of the current run."""
    frame = frame_in(governance._kernel)
    return frame is not None and frame.activity is not None


def is_in_model_call(governance: Governance) -> bool:
    """Whether the calling code is directly inside an open model call, whose gate covers what it sends."""
    frame = frame_in(governance._kernel)
    return frame is not None and isinstance(frame.activity, ModelCall) and not frame.activity.closed


def attach(scope: PausableScope, value: object) -> None:
    """Keep a value with the scope's run. Unlike a context variable, it follows the run into threads."""
    scope.run.attached = value


def attached(kind: type[T]) -> T | None:
    """The value of this type that is kept with the innermost run that has one, even if that run has ended."""
    return next((frame.run.attached for frame in frames() if isinstance(frame.run.attached, kind)), None)


def rebound(governance: Governance, scope: PausableScope) -> contextlib.AbstractContextManager[None]:
    """Binds the scope, unless the calling code is already inside its run, perhaps in one of its tools."""
    return contextlib.nullcontext() if current_run(governance) is scope.run else scope.bound()


def raise_if_refused(scope: PausableScope) -> None:
    """Raise the refusal that has ended the run, for a runtime that turns every error into a result."""
    scope.run.raise_if_refused()


def overriding_refusal(scope: PausableScope, error: BaseException | None) -> Refusal | None:
    """The refusal to raise in the place of `error`, if the runtime caught or wrapped one."""
    refusal = scope.run.standing_refusal()
    return refusal if scope.run.refused_something and overrides(refusal, error) else None
