import asyncio
import importlib.util

import pytest
from openbox_core.errors import OpenBoxConfigError

from tests import needs

if not importlib.util.find_spec("openprogram"):
    needs.missing("Python packages")

from openprogram.agent import Agent, AgentToolResult, dispatcher, sub_agent_run
from openprogram.agent.session_db import default_db
from openprogram.providers import types
from openprogram.providers.utils import failover
from openprogram.store.session import session_store

from openbox_governance import Governance
from openbox_governance.errors import Blocked
from openbox_governance.runtimes.openprogram import _compat, govern
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.harnesses.openprogram import MODEL, agent_for, said, stream_for, tool_for

CARD = "4111 1111 1111 1111"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(session_store, "_default_store", None)


@pytest.fixture
def governance(fake_core):
    with Governance(**fake_core.options) as governance:
        yield governance
        fake_core.assert_closed()


@pytest.fixture
def masking():
    with Governance(policy={"redact": [{"find": ["card"], "in": ["prompt", "tool_result", "reply"]}]}) as governance:
        yield governance


def paying():
    return Scenario([call("pay", amount=5), "Paid."], {"pay": None})


def endings(fake_core):
    return [e["status"] for e in fake_core.events if e["event_type"] in ("WorkflowCompleted", "WorkflowFailed")]


def spawning(monkeypatch, child, tool):
    """A parent whose tool starts `child` as OpenProgram's `task` tool does: by the dispatcher, in bypass mode."""
    monkeypatch.setattr(dispatcher, "_resolve_model", lambda *_, **__: MODEL)
    monkeypatch.setattr(dispatcher, "_resolve_tools", lambda *_, **__: [tool])
    monkeypatch.setattr(_compat.agent_loop, "_default_stream_simple", stream_for(child))
    default_db().create_session("chat", "main", title="Chat")

    async def delegate(_):
        return (await asyncio.to_thread(sub_agent_run.run_agent_turn, "chat", "Pay", "main")).final_text

    return Scenario([call("delegate"), "Done."], {"delegate": delegate})


@pytest.mark.parametrize("instrument", [True, False])
async def test_a_sub_agent_in_bypass_mode_is_governed(fake_core, monkeypatch, instrument):
    child = paying()
    parent = spawning(monkeypatch, child, tool_for(child, "pay"))
    with Governance(**fake_core.options, instrument=instrument) as governance:
        await govern(agent_for(parent), governance).prompt("Go")
        outer, inner = fake_core.find(event="WorkflowStarted")
        assert (child.ran, inner["parent_workflow_id"]) == (["pay"], outer["workflow_id"])
        fake_core.on(tool="pay").block()
        with pytest.raises(Blocked):
            await govern(agent_for(parent), governance).prompt("Go")
        assert child.ran == ["pay"]
        fake_core.assert_closed()


async def test_a_function_that_a_sub_agent_would_run_in_another_process_is_refused(governance, monkeypatch):
    child = paying()
    tool = tool_for(child, "pay")
    tool._is_agentic = True
    with pytest.raises(Blocked, match="another process"):
        await govern(agent_for(spawning(monkeypatch, child, tool)), governance).prompt("Go")
    assert child.ran == []


async def test_abort_reaches_a_sub_agent(fake_core, governance):
    child = Scenario([call("wait"), "Done."], {"wait": lambda _: asyncio.sleep(30)})
    parent = Scenario([call("delegate"), "Done."], {"delegate": lambda _: agent_for(child).prompt("Wait")})
    agent = govern(agent_for(parent), governance)
    running = asyncio.ensure_future(agent.prompt("Go"))
    while not child.calls and not running.done():
        await asyncio.sleep(0.005)
    agent.abort()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert endings(fake_core) == ["cancelled", "cancelled"]


async def test_the_callers_agent_stays_as_it_was(fake_core, governance):
    fake_core.on(tool="pay").block()
    scenario = paying()
    agent = agent_for(scenario)
    with pytest.raises(Blocked):
        await govern(agent, governance).prompt("Go")
    assert agent.state.messages == []
    await agent.prompt("Go")
    assert (scenario.ran, len(endings(fake_core))) == (["pay"], 1)


async def test_governing_twice_gates_once_and_a_second_governance_adds_its_gate(fake_core, governance):
    scenario = paying()
    agent = govern(govern(agent_for(scenario), governance), governance)
    with (
        Governance(policy={"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]}) as strict,
        pytest.raises(Blocked),
    ):
        await govern(agent, strict).prompt("Go")
    before = len(fake_core.find(tool="pay"))
    await agent.prompt("Go")
    assert (scenario.ran, len(fake_core.find(tool="pay"))) == (["pay"], before + 1)


async def test_continue_and_tools_that_are_set_later_are_governed(fake_core, governance):
    fake_core.on(tool="pay").block()
    scenario = paying()
    agent = govern(agent_for(scenario), governance)
    agent.set_tools([tool_for(scenario, "pay")])
    agent.append_message(types.UserMessage(content="Go", timestamp=0))
    with pytest.raises(Blocked):
        await getattr(agent, "continue")()
    assert scenario.ran == []


async def test_a_refused_prompt_does_not_come_back_as_history(fake_core, governance):
    fake_core.on(model=True, where=lambda start: start["activity_input"][0]["prompt"] == "Forbidden").block()
    scenario = Scenario(["Hello."])
    agent = govern(agent_for(scenario), governance)
    with pytest.raises(Blocked):
        await agent.prompt("Forbidden")
    await agent.prompt("Fine")
    assert [seen.text for seen in scenario.requests[0] if seen.role == "user"] == ["Fine"]


async def test_errors_progress_details_and_the_system_prompt_are_masked(masking):
    def fail(_):
        raise ValueError(f"declined {CARD}")

    async def look(call_id, args, cancel, on_update):
        on_update(CARD)
        return AgentToolResult(content=[types.TextContent(text=CARD)], details={"is_error": True, "card": CARD})

    scenario = Scenario([[call("pay"), call("look")], "Done."], {"pay": fail, "look": None})
    agent, heard = govern(agent_for(scenario), masking), []
    agent.state.tools[1].execute = look
    agent.set_system_prompt(f"Remember {CARD}")
    agent.subscribe(heard.append)
    await agent.prompt("Go")
    assert "declined <" in scenario.shown_to_model and "Remember <" in scenario.shown_to_model
    assert CARD not in scenario.shown_to_model + repr(heard)


async def test_an_error_event_fails_the_run_and_its_text_and_thinking_are_masked(masking):
    async def stream(*_):
        content = [types.ThinkingContent(thinking=CARD), types.TextContent(text=f"It is {CARD}")]
        yield types.EventError(reason="error", error=said(content, stop_reason="error", error_message="overloaded"))

    agent = govern(agent_for(paying()), masking)
    agent.stream_fn = stream
    await agent.prompt("Go")
    assert agent.state.error == "overloaded"
    assert "It is <" in repr(agent.state.messages) and CARD not in repr(agent.state.messages)


async def test_a_stream_with_no_final_message_runs_no_tool(fake_core, governance):
    async def stream(*_):
        yield types.EventStart(partial=said([types.ToolCall(id="1", name="pay")]))

    scenario = paying()
    agent = govern(agent_for(scenario), governance)
    agent.stream_fn = stream
    await agent.prompt("Go")
    assert (scenario.ran, endings(fake_core)) == ([], ["failed"])


async def test_each_fallback_model_is_gated(fake_core, governance, monkeypatch):
    async def stream(model, *_):
        if model is MODEL:
            raise ConnectionError("connection reset")
        yield types.EventDone(reason="stop", message=said([types.TextContent(text="Hello.")]))

    monkeypatch.setattr(_compat.agent_loop, "_default_stream_simple", stream)
    monkeypatch.setattr(failover, "resolve_fallback_models", lambda _: [MODEL.model_copy(update={"id": "spare"})])
    agent = govern(agent_for(paying()), governance)
    agent.stream_fn = None
    await agent.prompt("Go")
    assert [start["llm_model"] for start in fake_core.find(model=True)] == ["scripted", "spare"]


async def test_a_tool_that_could_never_run_is_hidden():
    offered = []

    async def stream(model, context, options):
        offered.extend(tool.name for tool in context.tools)
        yield types.EventDone(reason="stop", message=said([]))

    policy = {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]}
    with Governance(policy=policy, hide_refused_tools=True) as governance:
        agent = govern(agent_for(Scenario(["Done."], {"pay": None, "look": None})), governance)
        agent.stream_fn = stream
        await agent.prompt("Go")
    assert offered == ["look"]


def test_what_cannot_be_governed_is_refused_at_once(governance):
    with pytest.raises(TypeError, match=r"session\.agent"):
        govern(object(), governance)
    agent = agent_for(paying())
    with Governance(policy={}, on_approval="pause") as pausing, pytest.raises(OpenBoxConfigError, match="cannot pause"):
        govern(agent, pausing)
    agent.state.is_streaming = True
    with pytest.raises(RuntimeError, match="is running"):
        govern(agent, governance)


def test_a_hook_that_rewrites_the_request_after_the_gate_gives_a_warning(governance):
    with pytest.warns(UserWarning, match="on_payload"):
        govern(Agent({"on_payload": lambda payload, model: payload}), governance)
