"""Two real `serve` processes on one PostgreSQL."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from openbox_governance.audit import Filter, search, verify
from tests.serving import tool_start, until

pytestmark = pytest.mark.only_on("postgresql", "replicas")

LIMIT = 25
POLICY = {
    "rules": [
        {"id": "cap", "tool": "pay", "limit": {"max": LIMIT}, "verdict": "block"},
        {"id": "ask", "tool": "refund", "verdict": "require_approval"},
    ]
}


def answer(request, *args):
    """None when the replica died first."""
    try:
        return request(*args)
    except httpx.TransportError:
        return None


def test_killing_a_replica_under_load_loses_nothing_and_decides_nothing_twice(serve_command):
    doomed, survivor = replicas = [serve_command(POLICY), serve_command(POLICY)]
    doomed.key = survivor.key
    acknowledged, decisions, cut_off = {}, {}, []
    numbers, done = itertools.count(), threading.Event()

    def send(first, tool):
        """As a client behind a load balancer does: the same event again, to a replica that lives."""
        run_id = f"run {next(numbers)}"
        if (reply := answer(first.evaluate, tool_start(tool, run_id=run_id))) is None:
            cut_off.append(run_id)
            reply = survivor.evaluate(tool_start(tool, run_id=run_id))
        acknowledged[run_id] = reply.raise_for_status().json()["verdict"]
        return reply.json()

    def pay(replica):
        while not done.is_set():
            send(replica, "pay")

    def race(pool):
        for turn in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            approval_id = send(replicas[turn % 2], "refund")["metadata"]["approval_id"]
            through = dict(zip(("approve", "reject"), replicas[:: 1 if turn % 2 else -1], strict=True))
            sent = {
                word: pool.submit(answer, replica.post, f"/api/v1/approvals/{approval_id}/{word}")
                for word, replica in through.items()
            }
            decisions[approval_id] = {word: (got := sent[word].result()) and got.status_code for word in sent}

    with ThreadPoolExecutor(16) as pool:
        load = [*(pool.submit(pay, each) for each in replicas * 2), *(pool.submit(race, pool) for _ in range(3))]
        try:
            until(lambda: len(decisions) >= 15 or any(each.done() for each in load))
            doomed.process.kill()
            until(lambda: (len(cut_off) >= 20 and len(acknowledged) > 4 * LIMIT) or any(each.done() for each in load))
        finally:
            done.set()
        for each in load:
            each.result()

    store = survivor.store
    calls = list(search(store, Filter(kinds=("tool",))))
    assert sorted((call.run_id, call.verdict) for call in calls) == sorted(acknowledged.items())
    assert Counter(call.verdict for call in calls if call.name == "pay")["allow"] == LIMIT
    decided = [(each.body["approval_id"], each.verdict) for each in search(store, Filter(kinds=("approval",)))]
    assert sorted(approval_id for approval_id, _ in decided) == sorted(decisions)
    for approval_id, state in decided:
        won, lost = ("approve", "reject") if state == "approved" else ("reject", "approve")
        assert decisions[approval_id][won] in (200, None) and decisions[approval_id][lost] in (409, None)
    assert verify(store).ok


def test_a_database_restart_gives_503_and_then_recovery(serving, postgres):
    served = serving(POLICY)
    assert served.evaluate(tool_start("pay", run_id="before")).status_code == 200
    postgres.stop()
    refused = served.evaluate(tool_start("pay", run_id="during"))
    assert (refused.status_code, refused.json()["code"]) == (503, "store_unavailable")
    assert served.get("/health", None).status_code == 503
    postgres.start()
    assert served.get("/health", None).status_code == 200
    assert served.evaluate(tool_start("pay", run_id="after")).json()["verdict"] == "allow"
    assert [record.run_id for record in search(served.store, Filter())] == ["before", "after"]
    assert verify(served.store).ok
