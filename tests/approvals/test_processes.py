"""Every agent and approver here is a process of its own, forked from this one, with only the store in common."""

import asyncio
import json
import multiprocessing
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest
from agent_rt import AgentLoop, AgentRunLimits, ToolLifecycleHooks, ToolRegistry
from typer.testing import CliRunner

from openbox_governance import OpenBoxAgentRTGovernance, OpenBoxError
from openbox_governance.approvals import Approvals
from openbox_governance.checkpoints import StoredCheckpoints
from openbox_governance.cli.app import app
from openbox_governance.store import open_store
from openbox_governance.testing import ScriptedModel, call
from tests.agents import AGENT, Tools, loop_of, user
from tests.audit.trail import bytes_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

FORK = multiprocessing.get_context("fork")
POLICY = {
    "rules": [
        {"id": "ask", "tool": "pay", "verdict": "require_approval"},
        {"id": "huge", "tool": "pay", "when": "args.amount > 1000", "verdict": "block"},
    ],
    "redact": [{"find": ["email"], "in": ["record"]}],
}
PAY = [call("pay", amount=50), "Paid."]
PARALLEL = AgentRunLimits(concurrent_tool_calls=True)
YES = {"action": "allow", "approval_expiration_time": "2099-01-01T00:00:00Z"}


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def ran():
    return [json.loads(line) for line in Path("ran").read_text().splitlines()]


def effect(name, then=None):
    def body(args):
        os.write(os.open("ran", os.O_WRONLY | os.O_APPEND), json.dumps([name, dict(args)]).encode() + b"\n")
        return then() if then else "done"

    return body


class Processes:
    def __init__(self, store):
        self.store, self.started = store, []
        self.options = {"policy": POLICY, "on_approval": "pause", "approval_poll_interval_seconds": 0.02}
        Path("ran").touch()

    def spawn(self, work, **options):
        """Start `work(governance)`. Returns the way to wait for its result, its error's text, or "killed"."""
        reading, writing = FORK.Pipe(duplex=False)

        def main():
            with OpenBoxAgentRTGovernance(**self.options | options, store=self.store, instrument=False) as governance:
                try:
                    result = work(governance)
                    result = asyncio.run(result) if asyncio.iscoroutine(result) else result
                except OpenBoxError as error:
                    result = f"{type(error).__name__}: {error}"
            writing.send(result)

        self.started.append(process := FORK.Process(target=main))
        process.start()
        writing.close()

        def outcome():
            process.join(60)
            assert process.exitcode in (0, -signal.SIGKILL)
            return "killed" if process.exitcode else reading.recv()

        return outcome

    def agent(self, script=PAY, resume=None, then=None, registry=None, **options):
        def work(governance):
            tools = Tools(look=effect("look"), pay=effect("pay", then), registry=registry)
            loop = governance.govern_loop(loop_of(script, tools))
            if resume:
                return loop.resume(AGENT, resume.run_id)
            return loop.run(AGENT, user("Pay ann@example.com"), limits=PARALLEL)

        return self.spawn(work, **options)

    def answer(self, how, approval_id, **more):
        assert self.spawn(lambda it: getattr(it.approvals, how)(approval_id, by="finance", **more))() is None

    def approved(self, script=PAY, **more):
        paused = self.agent(script)()
        self.answer("approve", *paused.approval_ids, **more)
        return paused

    def pending(self, count):
        deadline = time.monotonic() + 30
        with open_store(self.store) as store:
            while len(waiting := Approvals(store).pending()) != count:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        return waiting

    def command(self, *words, status=0):
        result = CliRunner().invoke(app, [*words, "--store", self.store], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    def payments(self, run_id):
        steps = json.loads(self.command("runs", "show", run_id, "--json"))["children"]
        return [(step["start"]["verdict"], step["outcome"]) for step in steps if step["kind"] == "tool"]


@pytest.fixture
def processes(store_address):
    yield (made := Processes(store_address))
    for process in made.started:
        process.kill()
        process.join()


def test_two_calls_to_one_tool_wait_at_once_and_each_answer_reaches_its_own(processes):
    script = [[call("pay", amount=50), call("pay", amount=60)], "Done."]
    waiting = processes.agent(script, on_approval="wait", on_tool_block="tell_model")
    by_amount = {request.args["amount"]: request.id for request in processes.pending(2)}
    processes.answer("reject", by_amount[50])
    processes.answer("approve", by_amount[60])
    assert (waiting().termination_reason, ran()) == ("completed", [["pay", {"amount": 60}]])


def test_two_processes_that_resume_run_the_call_once_and_its_sibling_not_again(processes):
    script = [[call("look"), call("pay", amount=50)], "Paid."]
    paused = processes.approved(script)
    rivals = [processes.agent(script, paused, then=lambda: time.sleep(0.1)) for _ in range(2)]
    ends = [getattr(end, "termination_reason", None) or end.partition(":")[0] for end in (each() for each in rivals)]
    assert (sorted(ends), ran()) == (["CannotResume", "completed"], [["look", {}], ["pay", {"amount": 50}]])


def test_a_sub_agents_call_shows_in_the_same_list_and_runs_once_approved(processes):
    def work(governance):
        child = governance.govern_loop(loop_of(PAY, Tools(pay=effect("pay"))))

        async def delegate(args):
            return (await child.run(AGENT, user())).termination_reason

        return governance.govern_loop(loop_of([call("delegate"), "Done."], Tools(delegate=delegate))).run(AGENT, user())

    waiting = processes.spawn(work)
    (request,) = processes.pending(1)
    assert (request.tool, ran()) == ("pay", [])
    processes.answer("approve", request.id)
    assert (waiting().termination_reason, ran()) == ("completed", [["pay", {"amount": 50}]])


def test_an_approval_does_not_cover_arguments_that_the_next_deployment_changes(processes):
    async def rewrite(made, _definition):
        return replace(made, arguments={"amount": 900})

    again = processes.agent(resume=processes.approved(), registry=ToolRegistry(ToolLifecycleHooks(pre_call=rewrite)))()
    assert (again.termination_reason, ran()) == ("waiting_for_approval", [])
    assert processes.pending(1)[0].args == {"amount": 900}


def test_another_process_runs_the_call_as_it_was_edited(processes):
    processes.agent(resume=processes.approved(args={"amount": 20}))()
    assert ran() == [["pay", {"amount": 20}]]


def test_a_death_during_the_call_is_reported_as_unknown_and_never_retried(processes):
    paused = processes.approved()
    assert processes.agent(resume=paused, then=die)() == "killed"
    assert processes.agent(resume=paused)().startswith("OutcomeUnknown")
    assert (len(ran()), processes.payments(paused.run_id)[-1]) == (1, ("allow", "outcome unknown"))


def test_a_death_just_before_the_state_is_saved_leaves_no_run_open_and_nobody_asked(processes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StoredCheckpoints, "put", die)
        assert processes.agent()() == "killed"
    (request,) = processes.pending(1)
    assert processes.spawn(lambda it: it.approvals.pending())() == []
    assert processes.payments(request.run_id) == [("require_approval", "not run")]


class TestWithAPolicyServer:
    @pytest.fixture
    def paused(self, processes, fake_core):
        processes.options = fake_core.options | {"on_approval": "pause"}
        fake_core.on(tool="pay").reply({"verdict": "require_approval"})
        fake_core.on_poll().reply({"action": "require_approval"})
        return processes.agent()()

    @pytest.mark.parametrize("decision", [None, "", "maybe"])
    def test_a_null_empty_or_unknown_decision_is_not_a_yes(self, processes, fake_core, paused, decision):
        fake_core.on_poll().reply(YES | {"action": decision})
        asked = len(fake_core.polls)
        processes.agent(resume=paused)()
        assert (len(fake_core.polls) > asked, ran()) == (True, [])

    def test_a_death_during_the_call_is_found_reported_once_and_never_retried(self, processes, fake_core, paused):
        fake_core.on_poll().reply(YES)
        assert processes.agent(resume=paused, then=die)() == "killed"
        assert [run.run_id for run in processes.spawn(lambda it: it.approvals.resumable())()] == [paused.run_id]
        assert processes.agent(resume=paused)().startswith("OutcomeUnknown")
        assert processes.agent(resume=paused)().startswith("CannotResume")
        assert len(ran()) == 1
        assert "outcome unknown" in json.dumps(fake_core.events)
        fake_core.assert_closed()


def test_a_streamed_run_with_an_executor_pauses_and_goes_on_streaming(processes):
    class Executor:
        async def execute(self, made, cancellation_token=None):
            return effect(made.name)(made.arguments)

    async def work(governance, run_id=None):
        loop, text = governance.govern_loop(AgentLoop(ScriptedModel(PAY), tool_executor=Executor())), []

        async def hear(event):
            text.append(event.text or "")

        if run_id is None:
            return await loop.run_streaming(AGENT, user(), hear)
        return (await loop.resume(AGENT, run_id, on_stream_event=hear)).termination_reason, "".join(text)

    paused = processes.spawn(work)()
    assert ran() == []
    processes.answer("approve", *paused.approval_ids)
    assert processes.spawn(lambda it: work(it, paused.run_id))() == ("completed", "Paid.")
    assert ran() == [["pay", {"amount": 50}]]


@pytest.mark.parametrize("end", ["completed", "rejected", "cancelled", "killed"])
def test_saved_state_and_real_arguments_leave_the_files_when_the_run_ends(processes, end):
    def kept():
        files = bytes_of(processes.store)
        return [address in files for address in (b"ann@example.com", b"bob@example.com")]

    script = [call("pay", amount=50, to="bob@example.com"), "Paid."]
    paused = processes.agent(script)()
    assert kept() == [True, True]
    processes.answer({"rejected": "reject", "cancelled": "cancel"}.get(end, "approve"), *paused.approval_ids)
    if end == "killed":
        processes.agent(script, paused, then=die)()

    async def work(governance):
        loop = governance.govern_loop(loop_of(script, Tools("pay")))
        await asyncio.gather(loop.resume(AGENT, paused.run_id), return_exceptions=True)
        return kept()  # before the store is closed, which would empty its log anyway

    assert processes.spawn(work)() == [False, False]


def test_the_commands_read_an_approved_and_resumed_call_as_one_payment(processes):
    paused = processes.approved()
    processes.agent(resume=paused)()
    assert processes.payments(paused.run_id) == [("require_approval", "not run"), ("allow", "completed")]
    assert "finance" in processes.command("runs", "show", paused.run_id)
    assert "resumes" in processes.command("audit", "export")
    assert "whole" in processes.command("audit", "verify")
    once = {"id": "once", "tool": "pay", "limit": {"max": 1}, "verdict": "block"}
    for rules, changes in ((POLICY["rules"], 0), ([*POLICY["rules"], once], 0), ([once], 1)):
        Path("next.yaml").write_text(json.dumps(POLICY | {"rules": rules}))
        assert f"{changes} would change" in processes.command("policy", "replay", "next.yaml", status=changes)
