"""How long the current piece of work may wait for a lock, a database or a file.

Code on an event loop tries its work under `AT_ONCE`. If that raises `WouldWait`, nothing has been changed, and the
same work is done again in a thread, under a real deadline.
"""

import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

AT_ONCE = -math.inf

_deadline: ContextVar[float | None] = ContextVar("openbox_deadline", default=None)
_shared: ContextVar[float | None] = ContextVar("openbox_shared_deadline", default=None)


class WouldWait(Exception):
    """The work cannot be done without waiting, and its caller must not wait."""


def by(deadline: float, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do the work with waits that end at this moment on the monotonic clock."""
    token = _deadline.set(deadline)
    try:
        return work(*args, **kwargs)
    finally:
        _deadline.reset(token)


def shared(deadline: float, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do work that several callers wait for. It is `AT_ONCE`, except that it waits for a database's answers."""
    token = _shared.set(deadline)
    try:
        return by(AT_ONCE, work, *args, **kwargs)
    finally:
        _shared.reset(token)


def shared_deadline() -> float | None:
    """When a database must have answered, if the current work is `shared`."""
    return _shared.get()


def before_waiting(usual_seconds: float) -> float:
    """Call this before any wait. It returns when the wait must end, or raises `WouldWait`."""
    deadline = _deadline.get()
    if deadline == AT_ONCE:
        raise WouldWait
    return time.monotonic() + usual_seconds if deadline is None else deadline


def yielding_lock() -> threading.Semaphore:
    """A lock to hold across a wait. A plain one made before gevent patches would stop every greenlet."""
    return threading.Semaphore()
