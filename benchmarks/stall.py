"""How late a host's event loop is while its store is stuck: python -m benchmarks.stall [SECONDS] [AGENTS]

Async agents share one loop and an embedded engine. Their SQLite file is locked, and then their PostgreSQL is frozen.
A timer on that loop is due every 5 ms. A loop with no work runs the same timer in another process meanwhile, and shows
how late this machine makes any loop.
"""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from openbox_governance import Governance
from openbox_governance.audit import Filter, list_runs, verify
from openbox_governance.errors import Refusal
from openbox_governance.runtimes.kit import Paused
from openbox_governance.store import StoreError, open_store
from tests.postgres import own_server

TICK_SECONDS = 0.005
POLICY = {
    "rules": [
        {"id": "ask", "tool": "wire", "verdict": "require_approval"},
        {"id": "cap", "tool": "pay", "limit": {"max": 10**9}, "verdict": "block"},
        {"id": "no-leak", "tool": "mail", "after": "pay", "verdict": "block"},
    ],
    "redact": [{"find": ["email"], "in": ["tool_result"]}],
}


async def lateness(seconds):
    """The most that a timer on this loop was late."""
    worst, ends = 0.0, time.monotonic() + seconds
    while (began := time.monotonic()) < ends:
        await asyncio.sleep(TICK_SECONDS)
        worst = max(worst, time.monotonic() - began - TICK_SECONDS)
    return worst


def idle_lateness(seconds):
    return asyncio.run(lateness(seconds))


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=30, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


class Host:
    """Each agent goes up to one kind of step, and takes it once the store is stuck. Then it goes on as it likes."""

    def __init__(self, governance):
        self.governance, self.random = governance, random.Random(1)
        self.is_stuck, self.is_over = asyncio.Event(), False
        self.ready, self.counts = 0, Counter()
        self.kinds = [self.gate, self.completion, self.model_call, self.approval, self.pause, self.resume]

    async def think(self):
        if not self.is_stuck.is_set():
            self.ready += 1
            await self.is_stuck.wait()
        await asyncio.sleep(self.random.uniform(0, self.governance.options.timeout_seconds / 2))

    async def call(self, tool, key=None):
        async with self.governance.activity(tool, key=key) as call:
            call.result = "done"

    async def gate(self):
        await self.think()
        await self.call("pay")

    async def completion(self):
        async with self.governance.activity("pay") as call:
            await self.think()
            call.result = "kim@example.com"

    async def model_call(self):
        async with self.governance.run_scope("Go on."):
            await self.think()
            async with self.governance.model_call("Go on."):
                self.governance.offered_tools(["pay", "mail"])

    async def approval(self):
        waiting = asyncio.create_task(self.call("wire"))
        await self.think()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(waiting, 2 * self.governance.options.timeout_seconds)

    async def pause(self):
        await self.resume(await self.paused_run(self.think))

    async def paused_run(self, before=None):
        scope = self.governance.run_scope(can_pause=True)
        async with scope as run:
            with contextlib.suppress(Paused):
                await self.call("wire", key="call")
            if before:
                await before()
            scope.pause({})
        return run.run_id

    async def resume(self, run_id=None):
        run_id = run_id or await self.paused_run()
        while True:
            await self.think()
            with contextlib.suppress(StoreError):
                async with self.governance.resume_scope(run_id, lambda _: None):
                    return

    async def agent(self, number):
        while not self.is_over:
            try:
                await self.kinds[number % len(self.kinds)]()
                self.counts["done"] += 1
            except (Refusal, StoreError):
                self.counts["refused"] += 1
                await self.think()


async def stall(address, stuck, seconds, agents, timeout, idle=None):
    """The worst lateness while `stuck` lasts, and in the catching up after it. `idle` is awaited alongside."""
    options = {"on_approval": "pause", "hide_refused_tools": True, "approval_poll_interval_seconds": 0.5}
    async with Governance(policy=POLICY, store=address, timeout_seconds=timeout, **options) as governance:
        host, working = Host(governance), []
        with governance.context(session_id="chat"):
            for number in range(agents):
                working.append(asyncio.create_task(host.agent(number)))
                while host.ready <= number:
                    await asyncio.sleep(TICK_SECONDS)
        with contextlib.ExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, stuck())
            host.is_stuck.set()
            during, beside = await asyncio.gather(lateness(seconds), idle() if idle else asyncio.sleep(0))
        host.is_over, after, ending = True, 0.0, asyncio.gather(*working)
        while not ending.done() or await asyncio.to_thread(has_open_runs, address):
            after = max(after, await lateness(0.5))
        await ending
    with open_store(address) as store:
        is_whole = verify(store).ok and governance.dropped_events == 0
    return {"during": during, "after": after, "idle": beside, "is_whole": is_whole, **host.counts}


def has_open_runs(address):
    with open_store(address) as store:
        return any(run.ended_at is None for run in list_runs(store, Filter()))


async def main(seconds=30, agents=120):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other,
        tempfile.TemporaryDirectory() as folder,
        own_server() as server,
    ):
        server.start()
        other.submit(idle_lateness, 0).result()
        file = f"{folder}/governance.db"
        cases = {"SQLite, locked": (file, lambda: locked(file)), "PostgreSQL, frozen": (server.url, server.frozen)}
        for name, case in cases.items():
            gc.collect()  # what the last case left behind
            found = await stall(
                *case, seconds, agents, 5, lambda: asyncio.wrap_future(other.submit(idle_lateness, seconds))
            )
            print(
                f"{name}: at most {found['during'] * 1000:.0f} ms late (an idle loop: {found['idle'] * 1000:.0f} ms), "
                f"and {found['after'] * 1000:.0f} ms while catching up. {found['refused']} steps were refused. "
                f"The record is {'whole' if found['is_whole'] else 'NOT whole'}."
            )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    gc.freeze()  # or Python's own walk over every imported module would be the longest pause
    asyncio.run(main(*map(int, sys.argv[1:])))
