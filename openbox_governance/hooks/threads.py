"""Hooks that propagate a run's context to the threads and greenlets that it starts and the jobs that it submits."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from types import ModuleType
from typing import Any

from ..blocking import is_driving
from ..run.context import Binding, bound_context
from ..run.frames import current_frame, frames
from ..run.operation import under_way
from .patches import Function, Patches

# Only our context variables are propagated. The application's own must behave as they do without the hooks.
_CARRIED: tuple[ContextVar[Any], ...] = (current_frame, bound_context, under_way)
# A pool's threads go on to serve other runs, so they inherit nothing from the run that happened to start them.
_POOLS = ("concurrent.futures.", "multiprocessing.pool")
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def install(patches: Patches) -> None:
    def on_pool(module: ModuleType) -> None:
        for name in _POOL_METHODS:
            patches.wrap(module.ThreadPool, name, _submit)

    patches.wrap(threading.Thread, "start", _start)
    patches.wrap(ThreadPoolExecutor, "submit", _submit)
    patches.when_imported("multiprocessing.pool", on_pool)
    patches.when_imported("gevent.threadpool", lambda module: patches.wrap(module.ThreadPool, "spawn", _submit))
    patches.when_imported("gevent", lambda module: _on_gevent(patches, module.Greenlet))


def _on_gevent(patches: Patches, greenlets: Any) -> None:
    greenlets.add_spawn_callback(_carry_into_greenlet)
    patches.on_undo(lambda: greenlets.remove_spawn_callback(_carry_into_greenlet))


def _carry_into_greenlet(greenlet: Any) -> None:
    # Once gevent has patched, a thread is a greenlet too, and `_start` has already decided about it.
    if not _in_run() or isinstance(getattr(greenlet._run, "__self__", None), threading.Thread):
        return
    context = Context() if greenlet.gr_context is None else greenlet.gr_context.copy()
    for variable in _CARRIED:
        context.run(variable.set, variable.get())
    greenlet.gr_context = context


def _in_run() -> bool:
    if current_frame.get() is None or is_driving():
        return False
    return any(frame.run.kernel.options.instrument for frame in frames())


def _carrying(function: Function) -> Function:
    values = [(variable, variable.get()) for variable in _CARRIED]

    def job(*args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as bindings:
            for variable, value in values:
                bindings.enter_context(Binding(variable, value))
            return function(*args, **kwargs)

    return job


def _submit(original: Function) -> Function:
    def submit(pool: object, /, *args: Any, **kwargs: Any) -> Any:
        if _in_run():
            if args:
                args = (_carrying(args[0]), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = _carrying(kwargs["func"])
        return original(pool, *args, **kwargs)

    return submit


def _start(original: Function) -> Function:
    def start(thread: threading.Thread) -> object:
        if _in_run() and thread.ident is None and not _serves_a_pool(thread):
            _carry_into(thread)
        return original(thread)

    return start


def _serves_a_pool(thread: threading.Thread) -> bool:
    body = getattr(thread, "_target", None) or type(thread)
    return str(getattr(body, "__module__", "")).startswith(_POOLS)


def _carry_into(thread: Any) -> None:
    carried, own = _carrying(thread.run), vars(thread).get("run")

    def run() -> None:
        # The original `run` is restored first, so that a finished thread does not keep its run in memory.
        if own is None:
            del thread.run
        else:
            thread.run = own
        carried()

    thread.run = run
