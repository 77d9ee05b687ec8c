"""Recovers a `task.cancel()` that Agent-RT swallowed, as it can in one wait of a run that has a cancellation token."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, TypeVar

from ...run.context import Binding

T = TypeVar("T")

# The task that drives the loop, and how often it had been cancelled before.
_driver: ContextVar[tuple[asyncio.Task[Any], int] | None] = ContextVar("openbox_driver", default=None)


async def keeping_cancellation(work: Awaitable[T], *, has_token: bool) -> T:
    task = asyncio.current_task()
    with Binding(_driver, (task, task.cancelling()) if task and has_token else None):
        result = await work
        raise_if_cancelled()
    return result


def raise_if_cancelled() -> None:
    """Called before each model and tool call, so that nothing starts after the cancellation."""
    if (driver := _driver.get()) is not None and not driver[0].done() and driver[0].cancelling() > driver[1]:
        raise asyncio.CancelledError
