"""Many runs at once, many in a row, and a process that is terminated or forks in the middle of one."""

import asyncio
import gc
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from contextlib import closing

import pytest

from openbox_governance import Governance
from openbox_governance.store import records


@pytest.fixture(params=["remote", "embedded"])
def source(request, fake_core):
    """The options, and a function that gives the recorded events."""
    if request.param == "remote":
        return fake_core.options, lambda: fake_core.events

    def recorded():
        with closing(sqlite3.connect("trail.db")) as db:
            rows = db.execute(f"SELECT {records.COLUMNS} FROM records")
            return [event_in(records.record_of(row).body) for row in rows]

    return {"policy": {"version": 1}, "store": "trail.db"}, recorded


def event_in(record):
    return next((part for part in (record, *record.values()) if isinstance(part, dict) and "event_type" in part), {})


def stories(events):
    """How many runs had each sequence of events."""
    runs = {}
    for event in (event for event in events if event and not event.get("hook_trigger")):
        runs.setdefault(event["run_id"], []).append(event["event_type"])
    return Counter(map(tuple, runs.values()))


OPEN = ("WorkflowStarted", "ActivityStarted")
WHOLE = (*OPEN, "ActivityCompleted", "WorkflowCompleted")
FAILED = (*OPEN, "ActivityCompleted", "WorkflowFailed")


async def test_runs_that_are_all_open_at_once_all_finish_and_close(source):
    options, recorded = source
    count = 2000 if "policy" in options else 300
    all_inside = asyncio.Barrier(count)

    async def run(number):
        async with governance.activity("echo", {"number": number}) as call:
            await all_inside.wait()
            call.result = call.args["number"]
        return call.result

    async with Governance(**options) as governance:
        assert await asyncio.gather(*map(run, range(count))) == list(range(count))
    assert stories(recorded()) == {WHOLE: count}
    assert governance.dropped_events == 0


async def test_runs_in_a_row_leave_no_objects_threads_or_files():
    async def held_after(runs):
        for number in range(runs):
            with governance.context(session_id=f"chat-{runs}-{number}"):
                prompt = None if number % 10 else "Hello"
                async with governance.run_scope(prompt), governance.activity("echo", {"number": number}):
                    pass
        gc.collect()
        return len(gc.get_objects()), threading.active_count(), len(os.listdir("/dev/fd"))

    async with Governance(policy={"version": 1}, store="trail.db") as governance:
        # The first runs fill the caches, which keep up to 1,024 runs.
        before, after = await held_after(1100), await held_after(1700)
    assert after[0] - before[0] < 400
    assert after[1] <= before[1]
    assert after[2] <= before[2]


def script(options, body):
    source = "import asyncio, gc, os, signal, sys, threading, time\nfrom openbox_governance import Governance\n"
    source += f"governance = Governance(**{options!r})\n{textwrap.dedent(body)}"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=30, check=False)
    assert "was not recorded" not in done.stderr
    return done.returncode


TERMINATED = """
with governance.activity("pay"):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(20)
"""
CANCELLED = """
async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    async with governance.activity("pay"):
        os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.sleep(20)
asyncio.run(main())
"""


def test_sigterm_with_no_handler_leaves_the_start_on_record_and_the_run_open(source):
    options, recorded = source
    assert script(options, TERMINATED) == -signal.SIGTERM
    assert stories(recorded()) == {OPEN: 1}


@pytest.mark.parametrize(
    ("body", "status"),
    [("signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))" + TERMINATED, 143), (CANCELLED, 1)],
    ids=["blocking", "asyncio"],
)
def test_sigterm_with_a_handler_from_the_guide_closes_the_record(source, body, status):
    options, recorded = source
    assert script(options, body) == status
    assert stories(recorded()) == {FAILED: 1}
    if "api_url" in options:
        assert recorded()[2]["metadata"]["outcome"] == "outcome unknown"


def test_forks_inside_a_tool_while_another_thread_works_leave_every_run_whole(source):
    options, recorded = source
    body = """
    def work(runs):
        for _ in range(runs):
            with governance.activity("work"):
                pass
    busy = threading.Thread(target=work, args=(20,))
    busy.start()
    for _ in range(3):
        with governance.activity("forks"):
            child = os.fork()
        if child == 0:
            signal.alarm(10)
            gc.collect()
            work(1)
            governance.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    busy.join()
    """
    assert script(options, body) == 0
    assert stories(recorded()) == {WHOLE: 26}
