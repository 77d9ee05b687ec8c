import asyncio
import contextlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from openbox_core.conformance.fake_core import assert_hook_wire_shape

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError
from tests.waiting import pending

TOUCH = shutil.which("touch")
ARGV = ["touch", "mark"]
MARKING = 'process.program == "touch" && process.args == ["mark"]'


def under(when, verdict="block", event="process"):
    rule = {"id": "r", "event": event, "when": when, "verdict": verdict}
    return Governance(policy={"rules": [rule]}, store=":memory:", approval_poll_interval_seconds=0.01)


def spans(core):
    return [event["spans"][0] for event in core.find(hook=True)]


async def finished(starting):
    await (await starting).wait()


def fork():
    if (pid := os.fork()) == 0:
        try:
            Path("mark").touch()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


def child(method):
    process = multiprocessing.get_context(method).Process(target=os.mkdir, args=("mark",))
    process.start()
    process.join()


STARTS = {
    "run": (MARKING, lambda: subprocess.run(ARGV, stdout=subprocess.DEVNULL)),
    "full path": (MARKING, lambda: subprocess.run(iter([Path(TOUCH), b"mark"]))),
    "executable": (MARKING, lambda: subprocess.Popen(["ls", "mark"], -1, TOUCH).wait()),
    "shell": (MARKING, lambda: subprocess.run(f"true && A=1 {TOUCH} 'mark' 2>&1", shell=True)),
    "system": (MARKING, lambda: os.system("touch mark")),
    "popen": (MARKING, lambda: os.popen("touch mark").close()),
    "spawn": (MARKING, lambda: os.spawnlp(os.P_WAIT, "touch", *ARGV)),
    "posix_spawn": (MARKING, lambda: os.waitpid(os.posix_spawn(TOUCH, ARGV, {}), 0)),
    "asyncio": (MARKING, lambda: asyncio.run(finished(asyncio.create_subprocess_exec(*ARGV)))),
    "asyncio shell": (MARKING, lambda: asyncio.run(finished(asyncio.create_subprocess_shell("touch mark")))),
    "fork": ('process.args == ["<fork>"]', fork),
    "multiprocessing fork": ('process.args == ["<multiprocessing>"]', lambda: child("fork")),
    "multiprocessing spawn": ('process.args == ["<multiprocessing>"]', lambda: child("spawn")),
}


@pytest.mark.parametrize(("when", "start"), STARTS.values(), ids=STARTS)
def test_a_refused_process_never_starts(when, start):
    with under(when) as governance, pytest.raises(GovernanceBlockedError, match='Rule "r" blocks'):  # noqa: SIM117
        with governance.activity("tool"):
            start()
    assert not Path("mark").exists()


@pytest.mark.parametrize("name", STARTS)
def test_an_allowed_process_gives_one_span(name, governance, fake_core):
    with governance.activity("tool"):
        STARTS[name][1]()
    assert Path("mark").exists()
    assert [span["stage"] for span in spans(fake_core)] == ["started", "completed"]
    for event in fake_core.find(hook=True):
        assert_hook_wire_shape(event)


def test_a_refused_exec_does_not_replace_the_process():
    script = f"""
import os
from openbox_governance import Governance, OpenBoxError
governance = Governance(policy={{"rules": [dict(id="r", event="process", verdict="block")]}}, store=":memory:")
for call in (os.execv, os.execvp, lambda *args: os.execve(*args, {{}})):
    try:
        with governance.activity("tool"):
            call({TOUCH!r}, {ARGV})
    except OpenBoxError:
        print("refused")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["refused"] * 3
    assert not Path("mark").exists()


def test_a_caught_halt_ends_the_run_and_work_outside_goes_on():
    with under(MARKING, "halt") as governance:
        with pytest.raises(GovernanceHaltError), governance.activity("tool"), contextlib.suppress(Exception):
            subprocess.run(ARGV)
        assert not Path("mark").exists()
        subprocess.run(ARGV)
    assert Path("mark").exists()


async def test_an_asyncio_process_waits_for_approval_while_the_loop_runs():
    async with under(MARKING, "require_approval") as governance, asyncio.timeout(10):

        @governance.tool
        async def tool():
            await finished(asyncio.create_subprocess_exec(*ARGV))

        running = asyncio.create_task(tool())
        waiting = await pending(governance)
        assert not Path("mark").exists()
        governance.approvals.approve(waiting[0].id, by="tester")
        await running
    assert Path("mark").exists()


def test_a_model_calls_process_is_only_recorded(governance, fake_core):
    fake_core.on(hook=True).block()
    with governance.model_call("Hello"):
        subprocess.run(ARGV)
    assert Path("mark").exists()
    assert spans(fake_core)[0]["function"] == "touch"


def test_passwords_headers_and_the_environment_are_not_sent(governance, fake_core):
    with governance.activity("tool"):
        words = ["https://me:hunter2@example.com/", "-H", "Authorization: Bearer hunter2"]
        assert subprocess.check_output(["echo", *words], env={**os.environ, "KEY": "hunter2"}).count(b"hunter2") == 2
        subprocess.run("true -H 'Cookie: a=1; b=hunter2' db://me:hunter2@example.com", shell=True)
    assert "hunter2" not in json.dumps(fake_core.events)
    assert spans(fake_core)[0]["args"] == ["https://me@example.com/", "-H", "Authorization:"]


def test_what_a_child_process_does_is_unseen():
    with under(MARKING) as governance, governance.activity("tool"):
        subprocess.run([sys.executable, "-c", "import os; os.system('touch mark')"])
    os.remove("mark")
    with under("true", event="file") as governance, governance.activity("tool"):
        fork()
    assert Path("mark").exists()


def test_a_job_for_a_process_pool_that_already_runs_is_unseen():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()
        with under("true") as governance, governance.activity("tool"):
            pool.submit(os.system, "touch mark").result()
    assert Path("mark").exists()
