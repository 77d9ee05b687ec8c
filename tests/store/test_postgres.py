import contextlib
import itertools
import os
import socket
import subprocess
import sys
import threading
import traceback
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, search, verify
from openbox_governance.engine import LivePolicy, freezing
from openbox_governance.engine.facts import RunFacts
from openbox_governance.store import StoreError, freezes, open_store, paused, records
from openbox_governance.store import postgres as driver
from openbox_governance.store.postgres_read_ahead import LANES
from tests.audit.trail import append
from tests.serving import WireEngine, tool_start

pytestmark = pytest.mark.only_on("postgresql", "lanes, locks and connections")


def policy_of(*rules):
    with open("openbox.yaml", "w") as file:
        file.write(f"version: 1\nrules: [{', '.join(rules)}]\n")
    return "openbox.yaml"


def run_in(lane):
    return next(name for name in map(str, itertools.count()) if zlib.crc32(name.encode()) % LANES == lane)


def verdicts_when_they_meet(monkeypatch, engine, events, after):
    """Each event waits after `Family.<after>` for the other to get as far, unless a lock keeps that one out."""
    meeting, real, met = threading.Barrier(2), getattr(RunFacts, after), set()

    def then_wait(family, *args):
        found = real(family, *args)
        if family.run.run_id not in met:
            met.add(family.run.run_id)
            with contextlib.suppress(threading.BrokenBarrierError):
                meeting.wait(0.5)
        return found

    monkeypatch.setattr(RunFacts, after, then_wait)
    with ThreadPoolExecutor(2) as pool:
        return sorted(reply["verdict"] for reply in pool.map(engine.evaluate, events))


def test_a_writer_waits_only_for_its_own_lane(store_address, monkeypatch):
    monkeypatch.setattr(driver, "BUSY_SECONDS", 1)
    with open_store(store_address) as store, store.write() as held:
        engine = WireEngine(LivePolicy(policy_of()), store)
        records.lock_lane(held, 0)
        records.append(held, 0, records.Entry("run", "key", "note", None, None, None, {}))
        for lane in range(1, LANES):
            assert engine.evaluate(tool_start("work", run_id=run_in(lane)))["verdict"] == "allow"
        with pytest.raises(StoreError, match="lock timeout"):
            engine.evaluate(tool_start("work", run_id=run_in(0)))


def test_two_lanes_cannot_both_take_the_last_of_a_limit(store, monkeypatch):
    engine = WireEngine(LivePolicy(policy_of("{id: cap, tool: pay, limit: {max: 1}, verdict: block}")), store)
    events = [tool_start("pay", run_id=run_in(lane)) for lane in (1, 2)]
    assert verdicts_when_they_meet(monkeypatch, engine, events, "spent") == ["allow", "block"]


def test_two_runs_of_a_session_cannot_each_miss_the_others_tool(store, monkeypatch):
    rules = ("{id: x, tool: a, after: b, verdict: block}", "{id: y, tool: b, after: a, verdict: block}")
    events = [tool_start(tool, run_id=run_in(lane), session_id="s") for lane, tool in enumerate("ab")]
    engine = WireEngine(LivePolicy(policy_of(*rules)), store)
    assert verdicts_when_they_meet(monkeypatch, engine, events, "used") == ["allow", "block"]


def test_scripts_that_meet_two_accounts_in_opposite_orders_both_get_a_verdict(store, monkeypatch):
    rule = "{id: cap, event: db, limit: {per: db.operation, max: 1}, verdict: block}"
    events = []
    for lane, script in enumerate(("DELETE FROM a; UPDATE a SET b = 1", "UPDATE a SET b = 1; DELETE FROM a")):
        spans = [
            {"span_id": "s", "hook_type": "db_query", "db_system": "postgresql", "db_statement": statement}
            for statement in script.split(";")
        ]
        events.append(tool_start("sql", run_id=run_in(lane), hook_trigger=True, spans=spans))
    engine = WireEngine(LivePolicy(policy_of(rule)), store)
    assert verdicts_when_they_meet(monkeypatch, engine, events, "spent") == ["allow", "block"]
    assert verify(store).records == 2


def when_they_meet(monkeypatch, module, after, *calls):
    """What each call returns. Each waits after `after` for the other, unless a lock keeps that one out."""
    meeting, real = threading.Barrier(2), getattr(module, after)

    def then_wait(*args):
        found = real(*args)
        with contextlib.suppress(threading.BrokenBarrierError):
            meeting.wait(0.3)
        return found

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(module, after, then_wait)
        return [each.result() for each in [pool.submit(call) for call in calls]]


def test_the_same_freeze_added_twice_at_once_is_one_freeze(store, monkeypatch):
    calls = [lambda: freezing.add(store, None, "pay", {}, "An incident.", "maria")] * 2
    (first, is_new), (second, is_new_too) = when_they_meet(monkeypatch, freezes, "in_force", *calls)
    assert first.id == second.id and is_new != is_new_too


def test_only_one_writer_at_a_time_holds_a_runs_saved_state(store, monkeypatch):
    monkeypatch.setattr(driver, "BUSY_SECONDS", 0.1)
    with store.write() as held:
        paused.find_locked(held, "run")
        with pytest.raises(StoreError, match="lock timeout"), store.write() as tx:
            paused.find_locked(tx, "run")


def test_a_search_gives_the_records_of_all_lanes_oldest_first(store):
    lanes = [7, 0, 15, 7, 3, 0]
    for place, lane in enumerate(lanes):
        append(store, 1, lane, place=place)
    assert [record.body["place"] for record in search(store, Filter())] == list(range(len(lanes)))
    assert verify(store).records == len(lanes)


@pytest.mark.parametrize("when", ["true", "args[args.text] == 1", "int(args.text) > 1", "args.text.matches(args.text)"])
def test_a_nul_in_an_agents_or_an_approvers_text_is_recorded(store, when):
    rule = f"{{id: ask, tool: pay, when: '{when}', verdict: require_approval}}"
    engine, text = WireEngine(LivePolicy(policy_of(rule)), store), "(a\0b%s"
    engine.evaluate(tool_start("pay", {"text": text}, workflow_type=text, session_id=text, timestamp=text))
    for request in Approvals(store).pending():
        Approvals(store).reject(request.id, by="ops", reason=text)
    Approvals(store).cancel("run", reason=text)
    assert next(search(store, Filter())).body["event"]["activity_input"] == [{"text": text}]
    assert verify(store).ok


@pytest.mark.parametrize("password", ["hunter2", "a@hunter2", "hunter2/a", "1/hunter2", "hunter2%zz", "hunter2\udc80"])
def test_no_error_shows_the_password(password):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"postgresql://ada:{password}@127.0.0.1:{unused.getsockname()[1]}/trail"
        if password != "hunter2":  # these never get as far as connecting
            with pytest.raises(StoreError, match="percent-encoded"):
                driver.PostgresDatabase(url)
        with pytest.raises(StoreError) as raised:
            open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_doctor_names_the_store_without_its_password(store, store_address):
    url = store_address.replace("postgres@", "postgres:hunter2@")
    command = [sys.executable, "-m", "openbox_governance", "doctor", "--policy", policy_of(), "--store", url]
    said = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    assert store.where in said and "hunter2" not in said
    with Governance(policy="openbox.yaml", store=url) as governance:
        assert "hunter2" not in f"{governance!r} {vars(governance)}"


def test_reading_a_database_without_a_store_makes_none(store_address):
    for _ in range(2):
        with pytest.raises(StoreError, match="There is no store at postgresql://"):
            open_store(store_address, create=False)


def test_replicas_that_start_together_make_one_store(store_address):
    def tag(_):
        with open_store(store_address) as store:
            return store.tag("a")

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(tag, range(4)))) == 1


def test_a_restart_between_two_writes_goes_unnoticed(store, postgres):
    append(store, 1)
    postgres.restart()
    append(store, 1)
    assert verify(store).records == 2


def test_a_store_with_no_free_connection_says_so(store, monkeypatch):
    monkeypatch.setattr(driver, "BUSY_SECONDS", 1)
    with contextlib.ExitStack() as stack, pytest.raises(StoreError, match="too busy"):
        for _ in range(driver.MAX_CONNECTIONS + 1):
            stack.enter_context(store.read())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(store):
    def backend():
        with store.read() as tx:
            return tx.execute("SELECT pg_backend_pid()").fetchone()[0]

    before = backend()
    if not (child := os.fork()):
        try:
            append(store, 1, backend=backend())
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert backend() == before != next(search(store, Filter())).body["backend"]


def test_the_stores_own_queries_are_never_judged(store, store_address):
    policy = policy_of("{id: no-sql, event: db, verdict: block}")
    with Governance(policy=policy, store=store_address) as governance, governance.activity("work", {}):
        governance.approvals.grant(by="ops", rule="any", duration=60)
        assert len(governance.approvals.grants()) == 1
    kinds = {record.kind for record in search(store, Filter())}
    assert "grant" in kinds and "operation" not in kinds
