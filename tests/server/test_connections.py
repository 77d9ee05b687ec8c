"""Connections that are idle or slow are dropped, and agents are served meanwhile."""

import contextlib
import json
import resource
import socket
import time

import pytest

from openbox_governance.deadlines import before_waiting
from openbox_governance.engine import Engine
from openbox_governance.server import connections
from tests.serving import tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "the store plays no part")

POST = "POST /api/v1/governance/evaluate HTTP/1.1\r\nhost: x\r\n"


@pytest.fixture
def served(serving, monkeypatch):
    monkeypatch.setattr(connections, "SEND_SECONDS", 0.5)
    monkeypatch.setattr(connections, "READ_SECONDS", 0.5)
    return serving()


def connect(served):
    return socket.create_connection(("127.0.0.1", served.http.base_url.port), 30)


def is_dropped(line, more):
    try:
        line.sendall(more)
        time.sleep(0.03)
    except ConnectionError:
        return True
    return False


def test_a_client_that_is_idle_or_trickles_is_dropped(served):
    key = f"authorization: Bearer {served.key['agent']}\r\n"
    starts = [f"{POST}x-slow: ", f"{POST}{key}content-length: 99999\r\n\r\n", f"{POST}content-length: 99999\r\n\r\n"]
    with contextlib.ExitStack() as stack:
        idle, *slow = (stack.enter_context(connect(served)) for _ in range(4))
        for line, start in zip(slow, starts, strict=True):
            line.sendall(start.encode())
        until(lambda: sum(is_dropped(line, b" ") for line in slow) == len(slow), 8)
        assert idle.recv(1) == b""


def test_a_client_that_never_reads_is_dropped(served):
    assert served.evaluate(tool_start("x", {"text": "x" * 8_000_000})).is_success
    with connect(served) as line:
        ask = f"GET /api/v1/runs/run HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {served.key['auditor']}\r\n\r\n"
        line.sendall(ask.encode() * 2)
        until(lambda: is_dropped(line, b"G"), 15)


def test_a_steady_upload_and_a_slow_verdict_are_not_cut_off(served, monkeypatch):
    real = Engine.evaluate_all
    monkeypatch.setattr(Engine, "evaluate_all", lambda *args: before_waiting(1) and (time.sleep(1.1) or real(*args)))
    body = json.dumps(tool_start("x", {"text": "x" * 200_000})).encode()
    with connect(served) as line:
        line.sendall(
            f"{POST}authorization: Bearer {served.key['agent']}\r\ncontent-length: {len(body)}\r\n\r\n".encode()
        )
        for start in range(0, len(body), 10_000):
            assert not is_dropped(line, body[start : start + 10_000])
            time.sleep(0.03)
        assert line.recv(12) == b"HTTP/1.1 200"


def test_more_idle_connections_than_files_leave_agents_served_and_the_log_small(serve_command):
    served, usual = serve_command(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(served.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual[0], min(4096, usual[1])), usual[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        for number in range(1500):
            line = stack.enter_context(connect(served))
            if number % 10 == 0:
                line.sendall(b"not HTTP\r\n\r\n")
        served.http.timeout = 5
        assert served.evaluate(tool_start("x")).json()["verdict"] == "allow"
        assert served.get("/health", None).is_success
    log = served.log.read_text()
    assert len(log) < 1000 and "limit of 864 connections" in log and "open files" not in log
