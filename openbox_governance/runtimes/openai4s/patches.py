"""Where the adapter enters the runtime.

An `Agent` builds its engine inside `run`, and its children inside a thread pool, with no way to pass either in.
So these functions are wrapped once for the process. Outside a governed run each wrapper only calls the original.
"""

import contextvars
import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from openai4s.agent import AgentEngine, RunState, runtime
from openai4s.kernel import Kernel
from openai4s.tools import registry

from ...governance import Governance
from ..kit import Binding, Patches
from . import _compat
from .messages import CHAT
from .model import GatedModel, model_name
from .run import Run, background, current, governing, require_local_executor
from .tools import GatedCatalog, GatedExecutor, GatedHost

_lock = threading.Lock()
_installed: list[Patches] = []


def install() -> None:
    with _lock:
        if _installed:
            return
        patches = Patches()
        patches.wrap(AgentEngine, "run", _engine_run)
        patches.wrap(runtime, "execute_native_batch", _batch)
        # The second serves calls that a model writes in a ```tool fence.
        patches.wrap(runtime, "execute_tool_call", _tool_call)
        patches.wrap(registry, "execute_tool_call", _tool_call)
        patches.wrap(Kernel, _compat.SERVE_HOST_CALL, _host_call)
        _installed.append(patches)


def _engine_run(original: Any) -> Any:
    def run(engine: Any, messages_or_state: Any, **options: Any) -> Any:
        if (governance := governing.get()) is None:
            background.forget(getattr(engine.executor, "dispatcher", None))
            return original(engine, messages_or_state, **options)
        return _run_engine(governance, engine, messages_or_state, lambda *governed: original(*governed, **options))

    return run


def _batch(original: Any) -> Any:
    def execute(batch: Any, invoke: Any, **options: Any) -> Any:
        if current.get() is None:
            return original(batch, invoke, **options)
        # Read-only calls go to a thread pool, which carries no context.
        context = contextvars.copy_context()
        return original(batch, lambda call: context.copy().run(invoke, call), **options)

    return execute


def _tool_call(original: Any) -> Any:
    def execute(dispatcher: Any, call: Any, catalog: Any = None) -> Any:
        run = current.get()
        return original(dispatcher, call, catalog if run is None else GatedCatalog(catalog, run))

    return execute


def _host_call(original: Any) -> Any:
    def gated(kernel: Any, frame: Any) -> None:
        run, dispatcher = current.get(), kernel.dispatcher
        assert run is not None
        # A kernel serves one host call at a time.
        kernel.dispatcher = GatedHost(dispatcher, run)
        try:
            original(kernel, frame)
        finally:
            kernel.dispatcher = dispatcher

    def serve(kernel: Any, frame: Any) -> None:
        context = background.context_of(kernel.dispatcher)
        if current.get() is not None and kernel.dispatcher is not None:
            gated(kernel, frame)
        elif context is not None:
            context.run(gated, kernel, frame)
        else:
            original(kernel, frame)

    return serve


def _run_engine(governance: Governance, engine: Any, given: Any, proceed: Callable[[Any, Any], Any]) -> Any:
    """Run a copy of the engine whose model and executor are behind the gate."""
    require_local_executor(engine)
    messages = list(given.messages if isinstance(given, RunState) else given)
    prompt = CHAT.prompt(messages)
    scope = CHAT.run_scope(governance, messages, model=model_name(engine.model))
    run = Run(governance, scope, prompt)
    governed = copy.copy(engine)
    governed.model, governed.executor = GatedModel(engine.model, run), GatedExecutor(engine.executor, run)
    governed.cancellation = _Cancellation(engine.cancellation, run)
    siblings = run.parent.children if run.parent else set()
    with scope, Binding(current, run):
        withheld = CHAT.withheld(messages, scope)
        siblings.add(run)
        try:
            background.remember(engine.executor.dispatcher)
            # Masked from the start, since the runtime's summaries and safety screens read these too.
            masked = CHAT.masked(messages, scope)
            if isinstance(given, RunState):
                given.messages[:] = map(dict, masked)
            result = proceed(governed, given if isinstance(given, RunState) else masked)
        except KeyboardInterrupt as cause:
            run.interrupt(cause)
            _compat.cancel_children(engine.executor.dispatcher)
            raise
        finally:
            siblings.discard(run)
            if isinstance(given, RunState):
                given.messages[:] = map(dict, withheld.put_back(given.messages))
        reason = result.stop_reason
        scope.stopped(
            reason, "completed" if reason == "submitted" else "cancelled" if reason == "cancelled" else "failed"
        )
    return replace(result, history_messages=tuple(map(dict, withheld.put_back(result.history_messages))))


class _Cancellation:
    def __init__(self, cancellation: Any, run: Run) -> None:
        self._cancellation, self._run = cancellation, run

    def cancelled(self) -> bool:
        return self._run.interrupted or bool(self._cancellation.cancelled())
