import asyncio
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from openbox_governance import observe
from openbox_governance.run.frames import current_frame

LOCAL = {"policy": {"version": 1}, "store": ":memory:"}


def act(governance, times=1):
    for _ in range(times):
        with governance.activity("pay", {"note": "a\nb"}):
            pass


def script(body):
    head = f"import asyncio, os, sys, time\nfrom openbox_governance import Governance, observe\nLOCAL = {LOCAL}\n"
    done = subprocess.run([sys.executable, "-c", head + body], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_listener_gets_its_types_until_it_unsubscribes(build):
    governance, got = build(**LOCAL), []
    unsubscribe = governance.subscribe(got.append, types=[observe.ToolEnded])
    act(governance)
    unsubscribe()
    unsubscribe()
    act(governance)
    governance.close()
    assert [type(event) for event in got] == [observe.ToolEnded]


def test_a_wrong_subscription_is_refused(build):
    governance = build(**LOCAL)
    for types in ("ToolEnded", [], [dict]):
        with pytest.raises(TypeError, match="types must be"):
            governance.subscribe(print, types)
    with pytest.raises(TypeError, match="listener must be"):
        governance.subscribe(None)
    with pytest.raises(ValueError, match="max_queued"):
        governance.events(max_queued=0)
    governance.close()
    with pytest.raises(RuntimeError, match="closed"):
        governance.subscribe(print)


def test_listeners_that_raise_or_hang_harm_neither_the_run_nor_their_neighbour(build, monkeypatch, caplog, otel):
    monkeypatch.setattr("openbox_governance.observe.listeners.CLOSE_SECONDS", 0.5)
    governance, release, raised, got = build(**LOCAL), threading.Event(), [], []

    def raising(event):
        raised.append(event)
        raise SystemExit("private")

    governance.subscribe(lambda _: release.wait(), max_queued=2)
    governance.subscribe(raising)
    governance.subscribe(got.append)
    act(governance, 2)
    governance.close()
    release.set()
    assert len(got) == len(raised) == 10
    assert "raised SystemExit" in caplog.text and "still busy" in caplog.text and "private" not in caplog.text
    assert otel.points("openbox.listener.dropped")[0].value >= 8


async def test_listeners_run_outside_the_run_and_an_async_one_on_its_own_loop(build):
    governance, seen = build(**LOCAL), set()

    async def listen(_):
        seen.add((asyncio.get_running_loop(), current_frame.get()))
        raise SystemExit

    async with governance.activity("pay"):
        governance.subscribe(listen)
        governance.subscribe(lambda _: seen.add((threading.current_thread().name, current_frame.get())))
    await governance.aclose()
    assert seen == {(asyncio.get_running_loop(), None), ("openbox-listener", None)}


@pytest.mark.parametrize("closed", [True, False])
def test_an_async_listener_outlives_its_loop(build, closed):
    governance, got, loop = build(**LOCAL), [], asyncio.new_event_loop()

    async def listen(event):
        await asyncio.sleep(0)
        got.append(event)

    async def subscribe():
        governance.subscribe(listen)

    loop.run_until_complete(subscribe())
    if closed:
        loop.close()
    act(governance)
    governance.close()
    loop.run_until_complete(asyncio.sleep(0.01)) if not closed else None
    loop.close()
    assert got == governance.heard != []


async def test_closing_on_a_listeners_loop_neither_stalls_nor_loses_events(build, caplog):
    governance, got = build(**LOCAL), asyncio.Queue()
    governance.subscribe(got.put)
    act(governance)
    governance.close()
    assert [await asyncio.wait_for(got.get(), 5) for _ in range(5)] == governance.heard
    assert "still busy" not in caplog.text


async def test_the_iterator_says_how_far_it_lagged_and_ends_at_close(build):
    governance = build(**LOCAL)
    stream = governance.events(observe.ToolEnded, max_queued=2)
    act(governance, 5)
    lagged = await anext(stream)
    closing = asyncio.create_task(governance.aclose())
    rest = [event async for event in stream]
    await closing
    assert (type(lagged), lagged.count) == (observe.Lagged, 3)
    assert rest == [event for event in governance.heard if isinstance(event, observe.ToolEnded)][-2:]


async def test_a_closed_iterator_takes_no_more(build):
    governance = build(**LOCAL)
    async with governance.events() as first:
        second = governance.events()
        await second.aclose()
    act(governance)
    assert [event for stream in (first, second) async for event in stream] == []


def test_the_log_is_private_and_has_one_line_for_each_event(build):
    governance = build(**LOCAL)
    governance.subscribe(observe.JsonLinesLog("events.jsonl"))
    os.remove("events.jsonl")  # as a rotation does
    act(governance)
    governance.close()
    lines = [json.loads(line) for line in Path("events.jsonl").read_text().splitlines()]
    assert [line["type"] for line in lines] == [type(event).__name__ for event in governance.heard]
    assert lines[2]["args"] == {"note": "a\nb"}
    assert os.stat("events.jsonl").st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError):
        observe.JsonLinesLog("missing/events.jsonl")


def test_parent_and_child_deliver_at_exit_past_a_hung_listener_and_without_opentelemetry():
    assert script("""
observe.listeners.CLOSE_SECONDS = 1
governance = Governance(**LOCAL)
governance.subscribe(lambda _: time.sleep(600))
governance.subscribe(lambda event: (time.sleep(0.1), print(event.tool, flush=True)), observe.ToolEnded)
child = os.fork()
if child:
    os.waitpid(child, 0)
with governance.activity("parent" if child else "child"):
    assert not [name for name in sys.modules if name.startswith("opentelemetry")]
""") == ["child", "parent"]


def test_no_event_is_built_when_nobody_watches(monkeypatch):
    from openbox_governance import Governance

    built = []
    monkeypatch.setattr(
        "openbox_governance.observe.publisher.Publisher._tell", lambda _, event, *__: built.append(event)
    )
    with Governance(**LOCAL) as governance:
        act(governance)
        assert built == []
        governance.subscribe(print)
        act(governance)
    assert len(built) == 5
