"""A real server that is killed, stopped or deserted, or whose store stops answering."""

import contextlib
import itertools
import json
import os
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from openbox_governance.audit import Filter, search, verify
from openbox_governance.store import open_store
from tests.serving import tool_start, until

LIMIT = 100
CAP = {"rules": [{"id": "cap", "tool": "pay", "limit": {"max": LIMIT}, "verdict": "block"}]}


def recorded(store):
    return sorted((call.run_id, call.verdict) for call in search(store, Filter(kinds=("tool",))))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
@pytest.mark.only_on("sqlite", "replicas on PostgreSQL have their own test")
def test_ending_the_server_under_load_loses_no_acknowledged_event(serve_command, store_address, ending):
    served = serve_command(CAP)
    served.store.close()  # so that the next to open the file must recover it
    acknowledged, numbers = {}, itertools.count()

    def pay_until_cut_off():
        while True:
            run_id = f"run {next(numbers)}"
            try:
                reply = served.evaluate(tool_start("pay", run_id=run_id))
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                return run_id
            acknowledged[run_id] = reply.raise_for_status().json()["verdict"]

    with ThreadPoolExecutor(16) as pool:
        load = [pool.submit(pay_until_cut_off) for _ in range(16)]
        try:
            until(lambda: len(acknowledged) > LIMIT // 2 or any(each.done() for each in load))
        finally:
            served.process.send_signal(ending)
        cut_off = [each.result() for each in load]
    served.process.wait(30)
    with open_store(store_address) as store:
        assert len(acknowledged) > LIMIT // 2 and set(acknowledged.items()) <= set(recorded(store))

    again = serve_command(CAP)
    for run_id in [*cut_off, *(f"later {n}" for n in range(LIMIT // 2))]:
        acknowledged[run_id] = again.evaluate(tool_start("pay", run_id=run_id)).json()["verdict"]
    assert recorded(again.store) == sorted(acknowledged.items())
    assert list(acknowledged.values()).count("allow") == LIMIT
    assert verify(again.store).ok


def test_clients_that_hang_up_leave_the_others_answered(serving):
    served = serving()
    for number in range(20):
        body = json.dumps(tool_start("x", run_id=f"gone {number}"))
        head = f"host: x\r\nauthorization: Bearer {served.key['agent']}\r\ncontent-length: {len(body) + number % 2}"
        with socket.create_connection(("127.0.0.1", served.http.base_url.port), 30) as line:
            line.sendall(f"POST /api/v1/governance/evaluate HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert served.evaluate(tool_start("x", run_id=f"run {number}")).json()["verdict"] == "allow"
    assert not {f"gone {unfinished}" for unfinished in range(1, 20, 2)} & dict(recorded(served.store)).keys()


@pytest.mark.only_on("sqlite", "only a local store is locked as a whole")
def test_a_locked_store_gives_503_and_then_recovery(serving, store_address, monkeypatch):
    monkeypatch.setattr("openbox_governance.server.service.WAIT_SECONDS", 0.2)
    served = serving()
    with contextlib.closing(sqlite3.connect(store_address, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert served.evaluate(tool_start("x", run_id="during")).status_code == 503
        assert served.get("/health", None).status_code == 503
    until(lambda: served.evaluate(tool_start("x", run_id="after")).is_success, 20)
    assert recorded(served.store) == [("after", "allow")]


@pytest.mark.only_on("postgresql", "only a shared store has connections that can hang")
def test_one_hung_connection_holds_up_no_other_request(serving, store_address):
    served = serving(address=f"{store_address}&application_name=served")

    def is_answered(request, *args):
        with contextlib.suppress(httpx.ReadTimeout):
            return request(*args).is_success

    assert served.get("/health", None).is_success
    with psycopg.connect(store_address) as own:
        backends = own.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'served'").fetchall()
    with contextlib.ExitStack() as stack:
        for (backend,) in backends:
            os.kill(backend, signal.SIGSTOP)
            stack.callback(os.kill, backend, signal.SIGCONT)
        served.http.timeout = 1
        # Each stopped connection takes one request with it.
        until(lambda: is_answered(served.get, "/health", None), 20)
        until(lambda: is_answered(served.evaluate, tool_start("x")), 20)
