"""Closes the runs of agents that have fallen silent, for as long as the server is up."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool

from ..engine.runs import close_abandoned
from ..store import Store

SWEEP_SECONDS = 60.0

log = logging.getLogger("openbox_governance")


@contextlib.asynccontextmanager
async def sweeping(store: Store) -> AsyncIterator[None]:
    stopping = asyncio.Event()
    sweeper = asyncio.create_task(_sweep(store, stopping))
    try:
        yield
    finally:
        # Not cancelled, since its thread would go on using a store that is about to close.
        stopping.set()
        await sweeper


async def _sweep(store: Store, stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        try:
            await run_in_threadpool(close_abandoned, store)
        except Exception as fault:  # the store may be back for the next round
            log.error("Abandoned runs were not closed: %s", fault)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), SWEEP_SECONDS)
