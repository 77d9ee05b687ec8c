"""Neither a store that waits nor one agent's heavy work holds up the server's loop, its threads or other agents."""

import asyncio
import contextlib
import json
import logging
import random
import socket
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance.audit import Filter, search, verify
from openbox_governance.deadlines import before_waiting
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.server import log_limit, service
from openbox_governance.server.workers import Caller, Job, Workers
from openbox_governance.store import records
from openbox_governance.store.database import BadData, Unavailable
from tests.serving import event, tool_start, until

PAIRS = {"id": "pairs", "tool": "pairs", "when": "args.n.exists(a, args.n.exists(b, a + b < 0))", "verdict": "block"}
SEND = {"id": "send", "tool": "send", "when": "!vouched(args.to)", "verdict": "block"}


@pytest.fixture
def outage(store_address, request):
    """A block in which the store takes no write."""

    @contextlib.contextmanager
    def locked():
        with contextlib.closing(sqlite3.connect(store_address, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    return request.getfixturevalue("postgres").frozen if "://" in store_address else locked


def runs_in(store):
    return {record.run_id for record in search(store, Filter())}


def test_an_outage_gives_503_and_few_log_lines_and_nothing_is_done_late(serving, outage, monkeypatch, caplog):
    monkeypatch.setattr(service, "WAIT_SECONDS", 1)
    served = serving()
    assert served.evaluate(tool_start("x", run_id="before")).is_success
    with ThreadPoolExecutor(60) as pool, outage():
        asked = [pool.submit(served.evaluate, tool_start("x", run_id=f"during {n}")) for n in range(60)]
        assert [served.get(path, None, timeout=5).status_code for path in ("/health", "/")] == [503, 503]
        assert {each.result().json()["code"] for each in asked} == {"store_unavailable"}
    until(lambda: served.evaluate(tool_start("x", run_id="after")).is_success)
    assert served.get("/health", None).is_success
    assert runs_in(served.store) == {"before", "after"}
    assert 0 < len(caplog.records) < 8


def test_health_answers_while_its_own_thread_is_stuck(serving, monkeypatch):
    served, stuck = serving(), threading.Event()
    monkeypatch.setattr(service, "HEALTH_SECONDS", 0.1)
    monkeypatch.setattr(service.Service, "_begin_a_write", lambda _: before_waiting(1) and stuck.wait(30))
    assert [served.get("/health", None, timeout=5).status_code for _ in range(2)] == [503, 503]
    stuck.set()
    until(lambda: served.get("/health", None).is_success)


def test_an_agent_whose_requests_are_all_stuck_holds_up_nobody_else(serving, monkeypatch):
    served, stuck, threads, real = serving(), threading.Event(), set(), Engine.evaluate_all

    def evaluate_all(engine, events):
        if any(owner == "key agent" for _, owner in events):
            before_waiting(1)
            threads.add(threading.get_ident())
            stuck.wait(30)
        return real(engine, events)

    monkeypatch.setattr(Engine, "evaluate_all", evaluate_all)
    other, share = served.new_key("other", "agent"), 1 if served.store.is_local else 1 + service.SPARE_THREADS
    with ThreadPoolExecutor(60) as pool:
        asked = [pool.submit(served.evaluate, tool_start("x", run_id=f"stuck {n}")) for n in range(60)]
        until(lambda: len(threads) >= share)
        served.http.timeout = 5
        assert served.evaluate(tool_start("x", {"text": "x" * 99_000}), other).json()["verdict"] == "allow"
        assert served.get("/health", None).is_success and served.get("/api/v1/runs").is_success
        assert len(threads) == share
        stuck.set()
        assert all(each.result().is_success for each in asked)


@pytest.mark.only_on("sqlite", "a shared store is never used on the loop")
def test_only_light_work_is_finished_on_the_loop(serving, monkeypatch, tmp_path_factory):
    served, places, real = serving({"rules": [PAIRS, SEND]}), [], Engine.evaluate_all
    monkeypatch.setattr("openbox_governance.server.workers.HEAVY_SECONDS", 60)

    def evaluate_all(engine, events):
        verdicts = real(engine, events)
        places.append("thread" if asyncio._get_running_loop() is None else "loop")
        return verdicts

    def place_of(name, args):
        assert served.evaluate(tool_start(name, args, activity_id=f"call {len(places)}")).is_success
        return places[-1]

    monkeypatch.setattr(Engine, "evaluate_all", evaluate_all)
    assert served.evaluate(event("WorkflowStarted")).is_success
    assert (place_of("pairs", {"n": [1, 2]}), place_of("pairs", {"n": list(range(100))})) == ("loop", "thread")
    assert (place_of("send", {"to": ["a"]}), place_of("send", {"to": list(range(200))})) == ("loop", "thread")
    assert place_of("x", {"text": "x" * 40_000}) == "thread"
    monkeypatch.setattr(LivePolicy, "_look", lambda _: None)  # the file has changed
    assert (place_of("x", {}), place_of("x", {})) == ("thread", "loop")
    assert verify(served.store).records == len(places)


@pytest.mark.only_on("sqlite", "one store is enough")
def test_an_event_that_waits_its_turn_is_dropped_when_its_client_hangs_up(serving, outage, monkeypatch):
    served, queued, real = serving(), [], Workers.do
    assert served.evaluate(tool_start("x", run_id="before")).is_success
    monkeypatch.setattr(Workers, "do", lambda workers, job: queued.append(job) or real(workers, job))
    body = json.dumps(tool_start("x", run_id="gone"))
    head = f"host: x\r\nauthorization: Bearer {served.key['agent']}\r\ncontent-length: {len(body)}"
    with ThreadPoolExecutor(2) as pool, outage():
        pool.submit(served.evaluate, tool_start("x", run_id="first"))
        until(lambda: queued)
        with socket.create_connection(("127.0.0.1", served.http.base_url.port), 30) as line:
            line.sendall(f"POST /api/v1/governance/evaluate HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            until(lambda: sum(job.caller.name == "key agent" for job in queued) == 2)
        pool.submit(served.evaluate, tool_start("x", run_id="last"))
        until(lambda: sum(job.caller.name == "key agent" for job in queued) == 3)
    assert runs_in(served.store) == {"before", "first", "last"}


def test_an_event_that_can_never_be_stored_is_not_a_5xx(serving, monkeypatch):
    def refuse(*_):
        raise BadData("no")

    served = serving()
    monkeypatch.setattr(records, "append", refuse)
    reply = served.evaluate(tool_start("x"))
    assert (reply.status_code, reply.json()["code"]) == (422, "cannot_store")


@pytest.mark.only_on("postgresql", "a local store takes work that is late")
def test_an_event_that_computes_past_its_deadline_is_not_a_5xx(serving, monkeypatch):
    served, real = serving(), Engine.evaluate_all

    def evaluate_all(engine, events):
        before_waiting(1)
        began = time.thread_time()
        while time.thread_time() < began + 0.5:
            pass
        return real(engine, events)

    monkeypatch.setattr(service, "WAIT_SECONDS", 0.5)
    monkeypatch.setattr(Engine, "evaluate_all", evaluate_all)
    assert served.evaluate(tool_start("x")).status_code == 413


@pytest.mark.parametrize("seed", range(3))
async def test_no_mix_of_timeouts_and_cancellations_passes_a_share_or_loses_a_thread(seed):
    draw, workers, lock = random.Random(seed), Workers(2, one_store_lock=False), threading.Lock()
    callers, running, most = [Caller("a", borrows=True), Caller("b", borrows=True), Caller("c", 2)], Counter(), []

    def work(caller):
        with lock:
            running[caller] += 1
            most.append(running.copy())
        time.sleep(0.002)
        with lock:
            running[caller] -= 1

    def ask(caller, seconds):
        return asyncio.create_task(workers.do(Job(caller, lambda: work(caller), time.monotonic() + seconds)))

    asked = [ask(draw.choice(callers), draw.choice([0, 0.01, 30])) for _ in range(150)]
    for task in draw.sample(asked, 40):
        await asyncio.sleep(0.0005)
        task.cancel()
    outcomes = {type(each) for each in await asyncio.gather(*asked, return_exceptions=True)}
    assert outcomes == {type(None), Unavailable, asyncio.CancelledError}
    assert max(sum(max(count - each.own, 0) for each, count in seen.items()) for seen in most) == 2
    assert max(seen[callers[2]] for seen in most) == 2
    await asyncio.to_thread(until, lambda: not workers._running and not workers._queues, 5)


def test_the_log_says_how_many_repeats_it_left_out(caplog, monkeypatch):
    limit, log, clock = log_limit.LogLimit(), logging.getLogger("openbox_governance"), [0.0]
    monkeypatch.setattr(log_limit, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    for message in ["down"] * 4 + ["100% full"]:
        limit.error(log, message)
    clock[0] += log_limit.QUIET_SECONDS
    limit.error(log, "down")
    assert caplog.messages == ["down", "100% full", "down (3 more like this were left out.)"]
    for number in range(1000):
        limit.error(log, f"fault {number}")
    assert len(caplog.messages) < 40
