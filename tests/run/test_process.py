"""Exit, fork and Ctrl-C, each in a process of its own."""

import signal
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

PRELUDE = """
import asyncio, gc, os, signal, sys, threading, time
sys.path.insert(0, {root!r})
from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
governance = OpenBoxAgentRTGovernance(**{options!r})
def run(body=None):
    return asyncio.run(governance.govern_loop(loop_of([call("a"), "ok"], Tools(a=body))).run(AGENT, user()))
"""


def script(options, body, status=0):
    source = PRELUDE.format(root=str(Path(__file__).parents[2]), options=options) + textwrap.dedent(body)
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == status, done.stderr
    assert "was not recorded" not in done.stderr


@pytest.fixture(params=["remote", "embedded"])
def source(request, fake_core):
    """The options, and a function that counts the recorded events of one type."""
    if request.param == "remote":
        fake_core.on(event="ActivityCompleted").delay(0.1)
        yield fake_core.options, lambda kind: len(fake_core.find(event=kind))
        fake_core.assert_closed()
        return

    def count(kind):
        with closing(sqlite3.connect("trail.db")) as db:
            return sum(f'"event_type":"{kind}"' in body for (body,) in db.execute("SELECT body FROM records"))

    yield {"policy": {"version": 1}, "store": "trail.db"}, count


def test_a_script_that_never_closes_still_delivers_every_completion(source):
    options, count = source
    script(options, 'run()\ngovernance.run_scope().__enter__()\nwith governance.activity("late"): pass')
    assert count("ActivityStarted") == count("ActivityCompleted") == 4
    assert count("WorkflowCompleted") == count("WorkflowFailed") == 1


def test_a_server_known_by_name_can_still_be_reached_at_exit(fake_core):
    fake_core.on().reply({"verdict": "allow"}, headers={"Connection": "close"}).delay(0.05)
    options = fake_core.options | {"api_url": fake_core.url.replace("127.0.0.1", "localhost"), "timeout_seconds": 5}
    script(options, 'governance.run_scope().__enter__()\nwith governance.activity("late"): pass')
    assert fake_core.find(event="WorkflowFailed")
    fake_core.assert_closed()


def test_parent_and_child_both_record_after_a_fork_with_a_run_open(source):
    options, count = source
    body = """
    with governance.run_scope():
        with governance.activity("in_flight"):
            pass
        time.sleep(0.03)
        if (child := os.fork()) == 0:
            run()
            gc.collect()
            sys.exit()
    run()
    assert os.waitpid(child, 0)[1] == 0
    run()
    """
    script(options, body)
    assert count("WorkflowCompleted") == count("WorkflowStarted") == 4
    assert count("ActivityStarted") == count("ActivityCompleted") == 10


def test_ctrl_c_in_a_tool_closes_its_row_and_its_run(source):
    options, count = source
    body = """
    async def interrupt(_):
        os.kill(os.getpid(), signal.SIGINT)
        await asyncio.sleep(30)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run(interrupt)
    """
    script(options, body, -signal.SIGINT)
    assert count("ActivityStarted") == count("ActivityCompleted") == 2
    assert count("WorkflowFailed") == 1
