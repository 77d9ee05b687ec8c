"""`checkpoints="server"` with real processes, which race, freeze and are killed: agents and replicas of the server."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from openbox_core.errors import GovernanceAPIError

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, search, verify
from openbox_governance.run.pause import ResumedScope
from openbox_governance.run.tool_call import ToolCall
from openbox_governance.store import runs
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of
from tests.approvals.test_processes import FORK, PAY, POLICY, Processes, die, effect, ran
from tests.approvals.test_server_checkpoints import lapse, turn
from tests.serving import until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

BOTH = [[call("pay", amount=50), call("pay", amount=60)], "Paid."]


class Agents(Processes):
    def __init__(self, served):
        super().__init__("never-made/governance.db")
        self.served, self.options = served, served.options | {"on_approval": "pause", "checkpoints": "server"}

    def approved(self, script=PAY):
        paused = self.agent(script)()
        for approval_id in paused.approval_ids:
            Approvals(self.served.store).approve(approval_id, by="finance")
        Path("ran").write_text("")
        return paused

    def resumable(self):
        return self.spawn(lambda it: [run.run_id for run in it.approvals.resumable()])()

    def assert_whole(self, run_id, status):
        records = [each for each in search(self.served.store, Filter()) if each.run_id == run_id]
        kinds = Counter(each.kind for each in records)
        assert (kinds["tool"], kinds["run_ended"], records[-1].kind) == (kinds["tool_result"], 1, "run_ended")
        with self.served.store.read() as tx:
            assert runs.find(tx, run_id).status == status
        assert verify(self.served.store).ok and not Path("never-made").exists()


@pytest.fixture
def agents(serve_command):
    yield (made := Agents(serve_command(POLICY)))
    for process in made.started:
        process.kill()
        process.join()


def after(monkeypatch, owner, name, then):
    """In the processes that are forked while the patch lasts, do this when the method returns."""
    method = getattr(owner, name)

    async def patched(*args):
        result = await method(*args)
        then()
        return result

    monkeypatch.setattr(owner, name, patched)


def test_a_call_runs_once_whoever_races_freezes_or_dies(agents, monkeypatch):
    for _ in range(2):
        paused, gun = agents.approved(), FORK.Barrier(3)

        def race(governance, gun=gun, run_id=paused.run_id):
            loop = governance.govern_loop(loop_of(PAY, Tools(pay=effect("pay"))))
            gun.wait(30)
            return loop.resume(AGENT, run_id)

        results = [outcome() for outcome in [agents.spawn(race) for _ in range(3)]]
        assert sum(isinstance(each, str) and each.startswith("CannotResume") for each in results) == 2
        assert ran() == [["pay", {"amount": 50}]]
        agents.assert_whole(paused.run_id, "completed")

    # Killed after its claim, and again with the approved call's first row already closed.
    paused = agents.approved()
    for owner, name in ((ResumedScope, "open"), (ToolCall, "_supersede")):
        with monkeypatch.context() as patch:
            after(patch, owner, name, die)
            if name == "_supersede":
                patch.setattr(ToolCall, "report", reported_at_once(ToolCall.report))
            assert agents.agent(resume=paused)() == "killed"
        assert "already being resumed" in agents.agent(resume=paused)() and agents.resumable() == []
        lapse(agents.served.store)
        assert agents.resumable() == [paused.run_id]
    assert agents.agent(resume=paused)().termination_reason == "completed" and len(ran()) == 1
    agents.assert_whole(paused.run_id, "completed")

    # Frozen after its claim. It wakes while its successor is inside the first of two calls.
    paused = agents.approved(BOTH)
    with monkeypatch.context() as patch:
        after(patch, ResumedScope, "open", lambda: os.kill(os.getpid(), signal.SIGSTOP))
        frozen = agents.agent(BOTH, resume=paused)
    os.waitid(os.P_PID, pid := agents.started[-1].pid, os.WSTOPPED)
    lapse(agents.served.store)
    go_on = FORK.Event()
    successor = agents.agent(BOTH, resume=paused, then=lambda: go_on.wait(30))
    until(ran)
    os.kill(pid, signal.SIGCONT)
    assert "taken over" in frozen()
    go_on.set()
    assert successor().termination_reason == "completed"
    assert sorted(args["amount"] for _, args in ran()) == [50, 60]
    agents.assert_whole(paused.run_id, "completed")

    # Killed during the call.
    paused = agents.approved()
    assert agents.agent(resume=paused, then=die)() == "killed"
    lapse(agents.served.store)
    assert agents.resumable() == [paused.run_id]
    assert agents.agent(resume=paused)().startswith("OutcomeUnknown: The process that resumed")
    assert "is not paused" in agents.agent(resume=paused)() and len(ran()) == 1
    agents.assert_whole(paused.run_id, "failed")


def reported_at_once(report):
    def reported(*args, **kwargs):
        (sent := report(*args, **kwargs)).result(30)
        return sent

    return reported


@pytest.mark.only_on("postgresql", "replicas")
def test_a_run_outlives_the_replica_that_saved_it(agents, serve_command):
    first, second = agents.served, serve_command(POLICY)
    paused, paid = agents.approved(), []
    first.process.send_signal(signal.SIGSTOP)

    async def resume_on(stuck):
        ticking = asyncio.ensure_future(asyncio.sleep(0.01))
        with pytest.raises(GovernanceAPIError, match="stays paused: the policy server did not answer"):
            await turn(stuck, stuck.resume_scope(paused.run_id, lambda _: None), paid)
        assert ticking.done()

    with Governance(**agents.options, timeout_seconds=0.5) as stuck:
        asyncio.run(resume_on(stuck))

    def wake_and_die():
        first.process.send_signal(signal.SIGCONT)
        until(lambda: first.get("/health", None).is_success)
        first.process.kill()

    outcome = agents.agent(resume=paused, then=(woken := FORK.Event()).wait, api_url=second.url)
    until(ran)
    wake_and_die()
    woken.set()
    assert outcome().termination_reason == "completed" and len(ran()) == 1 and paid == []
    agents.assert_whole(paused.run_id, "completed")


ON_GEVENT = """
from gevent import monkey
monkey.patch_all()
import json, os, sys, gevent
from openbox_governance import Governance
from openbox_governance.approvals import CannotResume

governance = Governance(**json.loads(sys.argv[1]))

def resume(run_id):
    try:
        with governance.resume_scope(run_id, lambda _: None), governance.activity("pay", {"amount": 50}, key="pay 50"):
            return "paid"
    except CannotResume:
        return "refused"

(run,) = governance.approvals.resumable()
print(*sorted(each.get() for each in [gevent.spawn(resume, run.run_id) for _ in range(3)]))
"""


@pytest.mark.only_on("sqlite", "the store plays no part")
def test_a_forked_child_and_greenlets_resume_too(agents):
    with Governance(**agents.options, instrument=False) as governance:
        run_ids = []
        for _ in range(2):
            run_id, waits = asyncio.run(turn(governance, governance.run_scope(can_pause=True), []))
            Approvals(agents.served.store).approve(*waits, by="finance")
            run_ids.append(run_id)

        def child():
            asyncio.run(turn(governance, governance.resume_scope(run_ids[0], lambda _: None), paid := []))
            governance.close()
            sys.exit(paid != [50])

        agents.started.append(process := FORK.Process(target=child))
        process.start()
        process.join(60)
        assert process.exitcode == 0
    command = [sys.executable, "-c", ON_GEVENT, json.dumps(agents.options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["paid", "refused", "refused"], done.stderr
    for run_id in run_ids:
        agents.assert_whole(run_id, "completed")
