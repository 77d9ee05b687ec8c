"""Ways for a process to finish while events still wait in its outbox."""

import contextlib
import sqlite3
import subprocess
import sys
import threading

import pytest

from openbox_governance import Governance
from tests.faults.test_outages import assert_whole, calls_in, policy
from tests.serving import until

pytestmark = pytest.mark.only_on("sqlite", "these are about the SDK")

# Each worker ends with its store locked. The lock goes only once its Governance has begun to close.
WORKERS = """
import multiprocessing, sqlite3, sys, threading, time
from openbox_governance import Governance
from openbox_governance.transport import outbox

outbox.PATIENCE_SECONDS = 0.01

def build():
    return Governance(policy={"rules": []}, store=sys.argv[1])

def pay(governance):
    with governance.activity("pay") as call:
        lock = sqlite3.connect(sys.argv[1], isolation_level=None, check_same_thread=False)
        lock.execute("BEGIN IMMEDIATE")
        call.result = "paid"

    def unlock():
        while not governance._kernel.closed:
            time.sleep(0.01)
        lock.close()

    threading.Thread(target=unlock, daemon=True).start()

def pay_after_returning():
    governance = build()
    threading.Thread(target=lambda: threading.main_thread().join() or pay(governance)).start()

def in_a_worker(work):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()

in_a_worker(lambda: pay(build()))
in_a_worker(pay_after_returning)
inherited = build()
in_a_worker(lambda: pay(inherited))
"""


def test_a_multiprocessing_worker_delivers_its_events_as_it_exits(store, store_address):
    subprocess.run([sys.executable, "-c", WORKERS, store_address], check=True, timeout=60)
    assert [(step.outcome, step.output) for step in calls_in(store)] == [("completed", "paid")] * 3
    assert_whole(store)


def test_a_second_close_waits_for_the_first_and_loses_nothing(store, store_address, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.outbox.PATIENCE_SECONDS", 0.01)
    governance = Governance(policy=policy(), store=store_address, timeout_seconds=10)
    closers = [threading.Thread(target=governance.close) for _ in range(2)]
    with contextlib.closing(sqlite3.connect(store_address, isolation_level=None)) as other:
        with governance.activity("pay") as call:
            other.execute("BEGIN IMMEDIATE")
            call.result = "paid"
        closers[0].start()
        until(lambda: governance._kernel.outbox._loop._is_closed)
        closers[1].start()
        closers[1].join(0.1)
    for closer in closers:
        closer.join()
    assert governance.dropped_events == 0
    assert [(step.outcome, step.output) for step in calls_in(store)] == [("completed", "paid")]
    assert_whole(store)
