"""What a transaction reads ahead, keeps and defers saves round trips, and changes no answer."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest

from benchmarks.postgres_round_trips import counted, of_a_call, of_a_lone_call, of_an_event
from openbox_governance.audit import verify
from openbox_governance.deadlines import shared
from openbox_governance.engine import Engine, LivePolicy, freezing
from openbox_governance.protocol.reading import read_event
from openbox_governance.store import approvals, facts, open_store, postgres_transaction, records, runs
from openbox_governance.store import postgres_read_ahead as read_ahead
from openbox_governance.store.database import BadData, Expected, Unavailable
from tests.serving import event, tool_start, until
from tests.store.test_postgres import run_in

pytestmark = pytest.mark.only_on("postgresql", "only a shared store is across a network")

ENTRY = records.Entry("run", "key", "note", None, None, None, {})
POLICY = {
    "budgets": {"tool_calls": 6},
    "rules": [
        {"id": "cap", "tool": "pay", "limit": {"sum": "args.amount", "max": 40}, "verdict": "block"},
        {"id": "leak", "tool": "send", "after": "read", "verdict": "block"},
        {"id": "ask", "tool": "refund", "verdict": "require_approval"},
        {"id": "stop", "tool": "wipe", "verdict": "halt"},
    ],
}


def judge(engine, events):
    return engine.evaluate_all([(read_event(each), "key a") for each in events])


def test_an_embedded_call_makes_two_round_trips_for_its_start_and_two_for_its_end(store_address):
    assert of_a_call(store_address) == 4


def test_a_call_outside_any_run_also_starts_and_ends_one(store_address):
    assert of_a_lone_call(store_address) == 13


def test_a_served_event_makes_one_more_for_its_key(store_address):
    assert of_an_event(store_address) == 3


def test_a_group_makes_as_few_round_trips_as_one_event(store):
    engine = Engine(LivePolicy({}), store)
    judge(engine, [tool_start("x", run_id="0")])
    with counted() as trips:
        judge(engine, [tool_start("x", run_id=str(n % 20), activity_id=str(n)) for n in range(60)])
    assert len(trips) == 2


def test_reading_ahead_stays_on_the_indexes_though_it_was_planned_for_empty_tables(store):
    def rows_read():
        sql = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        with store.write(events=[Expected(str(n), "start call", False, None) for n in range(4)]) as tx:
            before = tx.execute(sql).fetchone()[0]
            for statement in read_ahead.statements([Expected("1", "start call", False, None)]):
                tx.execute(*statement)
            return tx.execute(sql).fetchone()[0] - before

    assert [rows_read() for _ in range(8)] == [0] * 8
    judge(Engine(LivePolicy({}), store), [tool_start("x", run_id=str(n)) for n in range(500)])
    assert 0 < rows_read() < 10


def draw_event(draw):
    number, call = draw.randrange(12), str(draw.randrange(5))
    run_id, fields = f"run {number}", {}
    if number % 3:  # a sub-agent, which names its parent in one of the two ways
        parent = f"run {number - 1}"
        fields = {"parent_workflow_id": parent, "metadata": {"parent_run_id": parent} if number % 2 else {}}
    kind = draw.choices(["start", "not run", "end"], [40, 8, 1])[0]
    if kind == "start":
        tool = draw.choices(["pay", "read", "send", "refund", "wipe", "frozen"], [20, 3, 5, 3, 1, 2])[0]
        return tool_start(tool, {"amount": draw.choice([1, 7])}, run_id, call, **fields)
    if kind == "end":
        return event("WorkflowCompleted", run_id, **fields)
    fields["metadata"] = fields.get("metadata", {}) | {"outcome": "not run"}
    return event("ActivityCompleted", run_id, activity_id=call, activity_type="pay", status="failed", **fields)


@pytest.mark.parametrize("seed", range(4))
def test_groups_give_what_single_events_give_on_a_store_that_keeps_nothing(store, seed):
    def outcome(store, groups):
        engine = Engine(LivePolicy(POLICY), store)
        if seed % 2:
            freezing.add(store, None, "frozen", {}, "No.", "ops")
        verdicts = [verdict.kind for group in groups for verdict in judge(engine, group)]
        with store.read() as tx:
            rows = [runs.find(tx, f"run {number}") for number in range(12)]
            kept = [[(r.event_key.split()[0], r.verdict) for r in records.of_run(tx, run.run_id)] for run in rows]
        assert verify(store).ok
        return verdicts, kept, [(run.root_id, run.status, run.tool_calls, run.halted) for run in rows]

    draw = random.Random(seed)
    groups = [[draw_event(draw) for _ in range(draw.choice([1, 5, 40]))] for _ in range(12)]
    with open_store(":memory:") as plain:
        assert outcome(store, groups) == outcome(plain, [[each] for group in groups for each in group])


def test_a_request_is_found_in_the_transaction_that_had_found_none(store):
    judge(Engine(LivePolicy(POLICY), store), [tool_start("refund", run_id="other"), tool_start("x")])
    with store.write(events=[Expected("run", None, False, None)]) as tx:
        assert approvals.of_run(tx, "run") == []
        approvals.add(tx, request := replace(approvals.of_run(tx, "other")[0], id="new", run_id="run"))
        assert approvals.of_run(tx, "run") == [request]


def waiters(store):
    return store.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted", ())[0][0]


@pytest.mark.parametrize("fields", [{}, {"parent_workflow_id": "unknown"}], ids=["lane foreseen", "lane unforeseen"])
def test_an_event_sees_what_was_committed_while_it_waited_for_its_lane(store, monkeypatch, fields):
    monkeypatch.setattr(postgres_transaction, "TURN_SECONDS", 0.05)
    engine, start = Engine(LivePolicy({}), store), tool_start("x", run_id=run_in(3), **fields)
    judge(engine, [tool_start("x", run_id=run_in(1))])
    with ThreadPoolExecutor(2) as pool:
        with store.write() as held:
            records.lock_lane(held, 3)
            attempts = [pool.submit(judge, engine, [start]) for _ in range(2)]
            until(lambda: waiters(store) == 2)
            held.execute("SELECT pg_sleep(0.12)")  # longer than a turn
        assert [attempt.result()[0].kind for attempt in attempts] == ["allow", "allow"]
    with store.read() as tx:
        assert len(records.of_run(tx, run_in(3))) == runs.find(tx, run_in(3)).tool_calls == 1
    assert verify(store).ok


def test_a_group_takes_its_lanes_lowest_first(store):
    def lock(lanes):
        with store.write(events=[Expected(run_in(lane), None, False, None) for lane in lanes]) as tx:
            return tx.cache.lanes

    with ThreadPoolExecutor(1) as pool:
        with store.write() as held:
            records.lock_lane(held, 0)
            group = pool.submit(lock, range(15, -1, -1))
            until(lambda: waiters(store))
            assert store.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted", ()) == [(1,)]
        assert group.result() == set(range(16))


def test_groups_that_meet_two_accounts_in_opposite_orders_block_each_other_only_once(store, monkeypatch):
    def lock(lane, *accounts, meeting):
        with store.write(events=[Expected(run_in(lane), None, False, None)] * 2) as tx:
            for account in accounts:
                facts.spent(tx, account, None)
                if account == accounts[0]:
                    with contextlib.suppress(threading.BrokenBarrierError):
                        meeting.wait(0.1 if failures else 30)

    failures = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            meeting, deadline = threading.Barrier(2), time.monotonic() + 30
            both = [pool.submit(shared, deadline, lock, *each, meeting=meeting) for each in ((1, *"ab"), (2, *"ba"))]
            failures.append({type(each.exception()) for each in both} - {type(None)})
            monkeypatch.setattr("openbox_governance.store.postgres.SHARED_LOCK_SECONDS", 30)
    assert failures == [{Unavailable}, set()]


@pytest.mark.parametrize("value", ["\0", 2**70], ids=["refused here", "refused there"])
def test_a_failure_that_was_caught_still_fails_the_commit(store, value):
    with pytest.raises(BadData), store.write() as tx:
        records.append(tx, 0, ENTRY)
        with contextlib.suppress(psycopg.Error):
            tx.execute("SELECT CAST(? AS BIGINT)", (value,))
    assert verify(store).records == 0


def test_a_deferred_write_that_fails_keeps_nothing_and_leaves_the_connection_usable(store):
    for _ in range(8):  # also as the statement is prepared, and after
        with pytest.raises(BadData), store.write() as tx:
            records.append(tx, 0, ENTRY)
            tx.defer("INSERT INTO policies (digest, text) VALUES (?, ?)", ("digest", None))
            records.append(tx, 0, ENTRY)
    with store.write() as tx:
        for _ in range(1100):  # more than may wait
            tx.defer("UPDATE settings SET value = value WHERE name = ?", ("x" * 5000,))
        records.append(tx, 0, ENTRY)
    assert verify(store).records == 1
