"""Each path that reads a growing table, at a usual size and ten times it: python benchmarks/growth.py [POSTGRES_URL]

The stores are filled with copies of real rows, made in SQL, so their hashes do not chain. PostgreSQL is measured if a
URL is given, in schemas that are dropped afterwards. `tests/store/test_growth.py` counts the steps of the same paths.
"""

import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.growing_store import POLICY, GrowingStore
from benchmarks.listing import schema_in
from openbox_governance import Governance
from openbox_governance.audit import Filter, list_runs, newest_run, run_tree, search
from openbox_governance.audit.rule_counts import count_rules
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.store import keys, sessions
from openbox_governance.store.clock import now

SIZES = (1_000, 10_000)
WAITING_CALLS = (100, 1_000)
PAGE = 50
# A flat path may take this much longer at ten times the size, and a linear one ten times this.
ALLOWANCE = 2


def a_page(store, **wanted):
    return list(itertools.islice(list_runs(store, Filter(**wanted)), PAGE))


def a_whole_run(it):
    run_id = it.new_id()
    it.call(run_id, "look_up", customer=run_id)
    it.send("WorkflowCompleted", run_id)


def ask_and_approve(it):
    run_id = it.new_id()
    it.approvals.approve(it.start(run_id, "pay", "call", session_id=run_id).additions.approval_id, by="maria")
    assert it.engine.poll(run_id, "call", it.owner).state == "approved"


def sign_in(it):
    (key,) = keys.by_secrets(it.store, [it.secret])
    with it.store.write() as tx:
        assert sessions.key_of(tx, sessions.start(tx, key))


def withdraw(it):
    it.start("busy", "pay", name := it.new_id())
    it.send("ActivityCompleted", "busy", activity_id=name, activity_type="pay", status="failed")


# Their job is the same in a store of any size.
FLAT = {
    "a run of one call under a limit": a_whole_run,
    "a call in a long run": lambda it: it.call("long", "look_up"),
    "a sub-agent's start, by workflow": lambda it: it.send("WorkflowStarted", it.new_id(), parent_workflow_id="last"),
    "a call that a grant covers": lambda it: it.call(it.new_id(), "refund", session_id="granted"),
    "ask, approve and poll": ask_and_approve,
    "a poll in a run with many requests": lambda it: it.engine.poll("busy", "first", it.owner).state,
    "withdraw one of many requests": withdraw,
    "the tools to offer": lambda it: it.engine.tool_filter("granted", False)(["pay"]),
    "a sweep": lambda it: close_abandoned(it.store),
    "a new Governance": lambda it: Governance(policy=it.policy, store=it.address).close(),
    "resumable runs": lambda it: it.approvals.resumable(),
    "the first page of requests": lambda it: it.approvals.pending(limit=PAGE),
    "a late page of requests": lambda it: it.approvals.pending(limit=PAGE, after=it.late_request),
    "a page of runs": lambda it: a_page(it.store, until=it.filled_at),
    "a page of runs, by a rare context": lambda it: a_page(it.store, context={"customer": "rare"}),
    "a page of runs, by a common context": lambda it: a_page(it.store, context={"customer": "common"}),
    "a page of runs, by a rare tool": lambda it: a_page(it.store, tools=("rare",)),
    "a page of runs, by a common tool": lambda it: a_page(it.store, tools=("look_up",), until=it.filled_at),
    "show the newest run": lambda it: run_tree(it.store, newest_run(it.store)),
    "one customer's records": lambda it: list(search(it.store, Filter(context={"customer": "rare"}))),
    "look up a key and sign in": sign_in,
    "the console's page of one run": lambda it: it.get("/runs/timeline?id=rare"),
    "the console's page of runs": lambda it: it.get("/runs?context=customer=common"),
}
# Their answer, or what they must count, grows with the store.
LINEAR = {
    "the console's inbox, with its count": lambda it: it.get("/"),
    "the overview's tally": lambda it: count_rules(it.store, 3600, 24),
    "all requests": lambda it: it.approvals.pending(),
    "all grants": lambda it: it.approvals.grants(),
    "show a long run": lambda it: run_tree(it.store, "long"),
}
# They are flat too, but also read the last block of each chain, which may be nearly empty or nearly full.
BY_TIME = {"the newest records": lambda it: list(search(it.store, Filter(since=now())))}


async def end_waiting_calls(address, count, how):
    """Starts a run with this many calls that wait. Yields once they all do, and again once the run has ended."""
    options = {"approval_poll_interval_seconds": 600, "timeout_seconds": 600, "store": address}
    async with Governance(policy=POLICY, **options) as governance:

        async def pay(number):
            async with governance.activity("pay", {"number": number}):
                pass

        async def run():
            async with governance.run_scope():
                await asyncio.gather(*map(pay, range(count)), return_exceptions=True)

        task = asyncio.create_task(run())
        while len(waiting := governance.approvals.pending()) < count:
            await asyncio.sleep(0.2)
        await asyncio.sleep(0.2)
        yield
        if how == "cancel the task":
            task.cancel()
        elif how == "stop the run":
            governance.approvals.cancel(waiting[0].run_id)
        else:
            for request in waiting:
                governance.approvals.approve(request.id, by="maria")
                await asyncio.sleep(0.001)
        await asyncio.gather(task, return_exceptions=True)
        assert governance.approvals.pending() == []
    yield


ENDINGS = ("cancel the task", "stop the run", "approve each")


async def time_waiting_calls(address, count, how):
    began, ended = [time.perf_counter() async for _ in end_waiting_calls(address, count, how)]
    return ended - began


def seconds(path, it):
    began = time.perf_counter()
    path(it)
    return time.perf_counter() - began


def report(database, name, small, large, allowed):
    missed = "  MISSED" if large / small > allowed else ""
    times = f"{small * 1000:9.2f} ms {large * 1000:9.2f} ms {large / small:6.2f}"
    print(f"{database:<10} {name:<40} {times}{missed}", flush=True)


def measure(database, new_address, folder):
    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(GrowingStore(new_address(), folder, size)) for size in SIZES]
        for paths, allowed, rounds in ((FLAT | BY_TIME, ALLOWANCE, 21), (LINEAR, 10 * ALLOWANCE, 3)):
            for name, path in paths.items():
                # In turns, so that a busy moment costs both.
                times = [[seconds(path, it) for it in both] for _ in range(rounds)]
                report(database, name, *map(statistics.median, zip(*times, strict=True)), allowed)
    for how in ENDINGS:
        small, large = (asyncio.run(time_waiting_calls(new_address(), count, how)) for count in WAITING_CALLS)
        report(database, f"waiting calls: {how}", small, large, 10 * ALLOWANCE)


def main(postgres_url=None):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as schemas:
        numbers = itertools.count()
        measure("SQLite", lambda: f"{folder}/{next(numbers)}.db", Path(folder))
        if postgres_url:
            measure("PostgreSQL", lambda: schemas.enter_context(schema_in(postgres_url)), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
