"""The real Agent, with real code cells. Only the model is scripted."""

import json
import signal
import threading
import time
from types import SimpleNamespace

import pytest
from openai4s.agent import Agent, AgentEngine, loop
from openai4s.config import Config
from openbox_core.errors import GovernanceBlockedError, OpenBoxConfigError

from openbox_governance import Governance
from openbox_governance.runtimes.openai4s import adapter, govern
from openbox_governance.testing import FakeCore
from tests.runtimes.harnesses.openai4s import final, reply

pytestmark = pytest.mark.filterwarnings("ignore:OpenAI4S runs code cells")
CARD = "4111 1111 1111 1111"
DONE = reply("Done.", [final("Done.")])
WRITE = "open('made', 'w').write('x')"


def cell(code):
    return reply(f"```python\n{code}\n```")


@pytest.fixture
def lab(monkeypatch, tmp_path):
    for name in ("HOME", "OPENAI4S_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name, value in {"BIOSECURITY": "0", "TELEMETRY": "0", "UNATTENDED_APPROVAL": "allow"}.items():
        monkeypatch.setenv(f"OPENAI4S_{name}", value)
    (tmp_path / "work").mkdir()
    opened, requests, offered = [], [], []

    def build(steps, child=(), **options):
        def chat(messages, cfg, tools=(), **_):
            requests.append(json.dumps(messages[1:]))
            offered.extend(spec.name for spec in tools)
            script = child if "Subtask" in messages[1]["content"] else steps
            return script[sum(each["role"] == "assistant" for each in messages)]

        monkeypatch.setattr(loop, "chat", chat)
        source = {} if "policy" in options else core.options
        opened.append(Governance(**source, store=tmp_path / "store.db", **{"instrument": False} | options))
        agent = Agent(cfg=Config(data_dir=tmp_path / "home"), use_skills=False, workspace=tmp_path / "work")
        return govern(agent, opened[-1])

    with FakeCore() as core:
        made = tmp_path / "work" / "made"
        yield SimpleNamespace(build=build, core=core, made=made, requests=requests, offered=offered, opened=opened)
        try:
            core.assert_closed()
        finally:
            for governance in opened:
                governance.close()


def test_a_cell_and_its_host_calls_are_gated_once(lab):
    code = f"{WRITE}\nhost.bash('echo hi')\nhost.submit_output({{'summary': 'Made.'}}, ['Wrote a file'])"
    agent = lab.build([cell(code)], instrument=True)
    assert govern(agent, lab.opened[0]).run("Go")["final_message"] == "Made."
    assert lab.made.exists()
    assert [start["activity_input"][0]["code"].strip() for start in lab.core.find(tool="code_cell")] == [code]
    assert [start["activity_input"][0]["command"] for start in lab.core.find(tool="bash")] == ["echo hi"]
    assert len(lab.core.find(tool="submit_output")) == 1


def test_a_blocked_cell_never_runs_and_the_agent_itself_stays_ungoverned(lab):
    lab.core.on(tool="code_cell").block("No code.")
    with pytest.raises(GovernanceBlockedError):
        lab.build([cell(WRITE), DONE]).run("Go")
    agent = lab.build([cell(WRITE), DONE], on_tool_block="tell_model")
    agent.run("Go")
    assert "No code." in lab.requests[-1]
    assert not lab.made.exists()
    agent._agent.run("Go")
    assert lab.made.exists()


@pytest.mark.parametrize(
    "step",
    [
        reply(calls=[("write_file", {"path": "made", "content": "x"})]),
        reply('```tool\n{"name": "write_file", "arguments": {"path": "made", "content": "x"}}\n```'),
        cell("try:\n    host.write_file('made', 'x')\nexcept Exception:\n    pass"),
        cell("host.exec_background(\"host.write_file('made', 'x')\")\nimport time; time.sleep(3)"),
    ],
    ids=["native", "fenced", "host call", "background cell"],
)
def test_one_rule_covers_every_way_to_call_a_tool(lab, step):
    lab.core.on(tool="write_file").block()
    with pytest.raises(GovernanceBlockedError, match="write_file"):
        lab.build([step, DONE]).run("Go")
    assert not lab.made.exists()


def test_a_command_that_was_masked_does_not_run_unmasked(lab):
    lab.core.on(tool="bash").redact("secret", "<X>")
    with pytest.raises(GovernanceBlockedError, match="edited or masked"):
        lab.build([cell("host.bash('echo secret > made')"), DONE]).run("Go")
    assert not lab.made.exists()


def test_the_model_gets_a_masked_task_and_masked_output(lab):
    policy = {"redact": [{"find": ["card"], "in": ["prompt", "tool_result"]}]}
    lab.build([cell("print('kept', '4' + '111', *['1111'] * 3)\n1 / 0"), DONE], policy=policy).run(f"Use {CARD}")
    assert "kept <" in lab.requests[-1]
    assert CARD not in "".join(lab.requests)


@pytest.mark.parametrize(
    "step",
    [reply(calls=[("delegate_task", {"request": "Subtask"})]), cell("host.delegate('Subtask')")],
    ids=["native", "host call"],
)
def test_a_delegated_child_is_a_governed_sub_agent(lab, step):
    lab.core.on(tool="code_cell", where=lambda start: "made" in start["activity_input"][0]["code"]).block()
    with pytest.raises(GovernanceBlockedError):
        lab.build([step, DONE], child=[cell(WRITE), DONE]).run("Go")
    parent, child = lab.core.find(event="WorkflowStarted")
    assert child["parent_workflow_id"] == parent["workflow_id"]
    assert not lab.made.exists()


def test_ctrl_c_closes_the_rows_of_children_in_other_threads(lab):
    def press():
        for _ in range(5000):
            if lab.made.exists():
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return
            time.sleep(0.02)

    sleeping = cell(f"{WRITE}\nimport time; time.sleep(20)")
    agent = lab.build([cell("host.delegate(['Subtask 1', 'Subtask 2'])"), DONE], child=[sleeping, DONE])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.run("Go")
    finally:
        signal.signal(signal.SIGINT, before)
    lab.core.assert_closed()
    assert [end["status"] for end in lab.core.find(event="WorkflowFailed")] == ["cancelled"] * 3


def test_refused_tools_are_hidden(lab):
    policy = {"rules": [{"id": "no", "tool": "write_file", "verdict": "block"}]}
    lab.build([DONE], policy=policy, hide_refused_tools=True).run("Go")
    assert {"list_dir", "finalize_response", "write_file"} - set(lab.offered) == {"write_file"}


def test_what_cannot_be_governed_is_refused_or_warned_of_once(lab):
    adapter._warn_of_unsupported.cache_clear()
    with pytest.warns(UserWarning, match="another process") as heard:
        first, _ = lab.build([]), lab.build([])
    assert sum("another process" in str(each.message) for each in heard) == 1
    assert first.use_skills is False
    for agent, why in ((first, "another Governance"), (object(), "takes an"), (AgentEngine(None, 1), "past the gate")):
        with pytest.raises(OpenBoxConfigError, match=why):
            govern(agent, lab.opened[1])
    with pytest.raises(OpenBoxConfigError, match="cannot pause"):
        lab.build([], policy={}, on_approval="pause")


@pytest.mark.filterwarnings("ignore:.*restore")
@pytest.mark.parametrize(
    ("restore", "written"), [(["reply"], "<EMAIL_ADDRESS_1>"), (["reply", {"tool": "code_cell"}], "kim@example.com")]
)
def test_a_cell_in_a_restored_reply_gets_the_value_only_if_restore_names_it(lab, restore, written):
    policy = {"redact": [{"find": ["email"], "in": ["prompt"], "restore": restore}]}
    lab.build([cell("open('made', 'w').write('<EMAIL_ADDRESS_1>')"), DONE], policy=policy).run("Note kim@example.com")
    assert lab.made.read_text() == written
    assert "kim@" not in str(lab.requests)
