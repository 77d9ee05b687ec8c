"""A PostgreSQL server that freezes, fails over or stands behind PgBouncer, and a replica that freezes."""

import contextlib
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from openbox_governance.audit import verify
from openbox_governance.deadlines import AT_ONCE, WouldWait, by
from openbox_governance.engine import LivePolicy
from openbox_governance.store import open_store, postgres_connections, postgres_transaction, records
from openbox_governance.store import postgres as driver
from openbox_governance.store.database import BadData, Unavailable
from tests.audit.trail import append
from tests.postgres import pgbouncer, stopped
from tests.serving import WireEngine, tool_start, until

pytestmark = [pytest.mark.only_on("postgresql", "connections and their deadlines"), pytest.mark.timeout(60)]

ENTRY = records.Entry("run", "key", "note", None, None, None, {})


def within(seconds, work, *args):
    return by(time.monotonic() + seconds, work, *args)


def execute(store, *statement):
    with store.write() as tx:
        tx.execute(*statement)


@pytest.mark.parametrize("step", ["connect", "begin", "statement", "commit"])
@pytest.mark.parametrize("has_deadline", [True, False])
def test_a_frozen_server_ends_every_kind_of_wait(store, postgres, monkeypatch, step, has_deadline):
    def write(stack):
        if step == "connect":
            store.close.__self__._pool.drop_idle()
        if step in ("connect", "begin"):
            stack.enter_context(postgres.frozen())
        if not has_deadline:
            monkeypatch.setattr(driver, "BUSY_SECONDS", 0.3)
            monkeypatch.setattr(driver, "STATEMENT_SECONDS", 0.3)
        with store.write() as tx:
            if step == "statement":
                stack.enter_context(postgres.frozen())
            records.append(tx, 0, ENTRY)
            stack.enter_context(postgres.frozen())

    with contextlib.ExitStack() as stack:
        with pytest.raises(Unavailable, match="did not answer in time"):
            within(0.3, write, stack) if has_deadline else write(stack)
        monkeypatch.undo()
    append(store, 1, 1)
    # A commit that was sent may be kept.
    assert verify(store).records in ((1, 2) if step == "commit" else (1,))


def test_a_host_that_never_answers_ends_the_wait_and_uses_few_threads(store_address, monkeypatch):
    monkeypatch.setattr(driver, "MAX_CONNECTIONS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        database = driver.PostgresDatabase(f"postgresql://ada@127.0.0.1:{silent.getsockname()[1]}/trail")
        for _ in range(5):
            with pytest.raises(Unavailable, match="did not answer in time"):
                within(0.1, execute, database, "SELECT 1")
        silent.setblocking(False)
        for _ in range(2):
            silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_work_that_is_late_is_not_committed(store):
    def dawdle():
        with store.write() as tx:
            records.append(tx, 0, ENTRY)
            time.sleep(0.3)

    with pytest.raises(Unavailable):
        within(0.3, dawdle)
    with pytest.raises(WouldWait):
        by(AT_ONCE, dawdle)
    assert verify(store).records == 0


def test_a_wait_for_a_lock_outlasts_its_turns_and_ends_by_the_deadline(store, monkeypatch):
    monkeypatch.setattr(postgres_transaction, "TURN_SECONDS", 0.05)
    with ThreadPoolExecutor(1) as pool:
        with store.write() as held:
            records.lock_lane(held, 0)
            patient = pool.submit(append, store, 1)
            with pytest.raises(Unavailable):
                within(0.4, append, store, 1)
            assert not patient.done()
        patient.result()
    assert verify(store).records == 1


def test_a_writer_that_is_only_busy_keeps_its_transaction(store, monkeypatch):
    monkeypatch.setattr(driver, "FROZEN_SECONDS", 1)
    monkeypatch.setattr(postgres_connections, "PULSE_SECONDS", 0.05)
    with store.write() as tx:
        records.append(tx, 0, ENTRY)
        time.sleep(1.3)
    assert verify(store).records == 1


def test_an_upgrades_step_may_take_longer_than_other_statements(store_address, store, monkeypatch):
    monkeypatch.setattr(driver, "STATEMENT_SECONDS", 0.1)
    with contextlib.closing(driver.PostgresDatabase(store_address)) as database:
        with database.exclusive() as tx:
            tx.execute("SELECT pg_sleep(0.2)")
        with pytest.raises(Unavailable):
            execute(database, "SELECT pg_sleep(0.5)")


HOLDS_A_LANE = """
import sys, threading, time
from openbox_governance.store import open_store, records

def hold():
    with store.write() as tx:
        records.lock_lane(tx, 0)
        time.sleep(600)

store = open_store(sys.argv[1])
for _ in range(8):
    threading.Thread(target=hold).start()
"""


def test_a_frozen_replica_with_a_queue_for_one_lane_holds_up_another_only_briefly(store, store_address):
    def waiting():
        with store.read() as tx:
            return tx.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted").fetchone()

    with subprocess.Popen([sys.executable, "-c", HOLDS_A_LANE, store_address]) as replica:
        try:
            until(lambda: waiting() == (7,))
            with stopped(replica.pid):
                within(8, append, store, 1)
        finally:
            replica.kill()
    assert verify(store).records == 1


@pytest.mark.parametrize(
    "value", ["a\0b", "\udc80", "".join(f"{n**7 % 9973:x}" for n in range(9000))], ids=["nul", "surrogate", "long"]
)
def test_a_value_that_can_never_be_stored_is_bad_data(store, value):
    with pytest.raises(BadData):
        execute(store, "INSERT INTO policies (digest, text) VALUES (?, '')", (value,))


@pytest.mark.parametrize("state", ["08006", "25006", "53300", "55P03", "57014", "57P01", "57P03"])
def test_what_may_pass_is_unavailable(store, state):
    with pytest.raises(Unavailable):
        execute(store, f"DO $$ BEGIN RAISE SQLSTATE '{state}'; END $$")


def test_connections_to_a_server_that_became_read_only_are_replaced(store):
    execute(store, "SET default_transaction_read_only = on")
    with pytest.raises(Unavailable, match="read-only"):
        append(store, 1)
    append(store, 1)
    assert verify(store).records == 1


def test_a_direct_connection_prepares_its_statements(store):
    append(store, 10)
    with store.read() as tx:
        assert tx.execute("SELECT count(*) FROM pg_prepared_statements").fetchone()[0]


@pytest.mark.parametrize("sessions", [1, 3])
def test_replicas_work_behind_pgbouncer_and_leave_nothing_in_its_sessions(store_address, postgres, sessions):
    policy = {"rules": [{"id": "cap", "tool": "pay", "limit": {"max": 25}, "verdict": "block"}]}
    with pgbouncer(postgres, sessions) as url, open_store(url) as one, open_store(url) as other:
        engines = [WireEngine(LivePolicy(policy), store) for store in (one, other)]

        def pay(number):
            return within(30, engines[number % 2].evaluate, tool_start("pay", run_id=f"run {number}"))["verdict"]

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(pay, range(60))).count("allow") == 25
        one.scrub()
        assert verify(other).records == 60
        with psycopg.connect(url) as neighbour:
            assert neighbour.execute("SELECT name FROM pg_settings WHERE source = 'session'").fetchall() == []
            assert neighbour.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
