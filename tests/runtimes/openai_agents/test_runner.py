import asyncio
import os
import signal
import sys

import agents
import pytest
from agents import Agent, RunConfig, RunState, SQLiteSession, function_tool, handoff
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent
from openbox_core.errors import GovernanceBlockedError, OpenBoxConfigError, OpenBoxError

from openbox_governance import Governance
from openbox_governance.runtimes.openai_agents import GovernedRunner
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.harnesses.openai_agents import Scripted, built

CARD = "4111 1111 1111 1111"
ASKING = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


@pytest.fixture
def governed(fake_core, tmp_path):
    made = []

    def make(**options):
        made.append(
            Governance(**({} if "policy" in options else fake_core.options), store=tmp_path / "s.db", **options)
        )
        return GovernedRunner(made[-1])

    yield make
    try:
        fake_core.assert_closed()
    finally:
        for governance in made:
            governance.close()


def paying(**args):
    return Scenario([call("pay", **args), "Paid."], {"pay": None})


def provider_of(scenario):
    class Provider(agents.ModelProvider):
        def get_model(self, model_name):
            return Scripted(scenario)

    return Provider()


@pytest.mark.parametrize("where", ["agent", "config name", "config model"])
async def test_a_model_is_gated_wherever_it_is_set(fake_core, governed, where):
    scenario = paying()
    model = {"agent": None, "config name": "other", "config model": Scripted(scenario)}[where]
    config = {"model": model, "model_provider": provider_of(scenario)}
    await governed().run(built(scenario, model="named"), "Hello", run_config=config)
    done = [e for e in fake_core.find(event="ActivityCompleted") if e.get("total_tokens")]
    assert len(done) == 2


async def test_cyclic_handoffs_are_gated_calls_and_the_callers_agents_stay_as_they_were(fake_core, governed):
    scenario = Scenario([call("transfer_to_b"), call("pay"), call("transfer_to_a"), "Done."], {"pay": None})
    a, b = built(scenario, "a"), built(scenario, "b")
    a.handoffs, b.handoffs = [b], [handoff(a)]
    runner, invoker = governed(), b.tools[0].on_invoke_tool
    result = await runner.run(a, "Hello")
    await runner.run(result.last_agent, "Hello")
    assert [len(fake_core.find(tool=name)) for name in ("transfer_to_b", "pay", "transfer_to_a")] == [2, 2, 2]
    assert len(fake_core.find(model=True)) == 8
    assert a.handoffs[0] is b and b.tools[0].on_invoke_tool is invoker and type(a.model) is Scripted


async def test_a_refused_handoff_does_not_happen(fake_core, governed):
    fake_core.on(tool="transfer_to_b").block("Stay.")
    scenario, happened = Scenario([call("transfer_to_b"), "Done."]), []
    way = handoff(built(scenario, "b"), on_handoff=lambda _: happened.append(1), failure_error_function=lambda *_: "x")
    agent = built(scenario, "a", handoffs=[way])
    with pytest.raises(GovernanceBlockedError):
        await governed().run(agent, "Hello")
    result = await governed(on_tool_block="tell_model").run(agent, "Hello")
    assert (result.last_agent.name, happened) == ("a", []) and "Stay." in scenario.shown_to_model


@pytest.mark.parametrize("on_stream", [None, lambda _: None])
async def test_an_agent_as_a_tool_is_a_governed_sub_agent(fake_core, governed, on_stream):
    child = paying()
    config = RunConfig(model_provider=provider_of(child))
    tool = built(child, "child", model="named").as_tool("ask", "Asks.", run_config=config, on_stream=on_stream)
    parent = built(Scenario([call("ask", input="Pay"), "Done."]), tools=[tool])
    await governed().run(parent, "Hello")
    outer, inner = fake_core.find(event="WorkflowStarted")
    assert inner["parent_workflow_id"] == outer["workflow_id"]
    assert [e["run_id"] for e in fake_core.find(model=True)].count(inner["run_id"]) == 2
    fake_core.on(tool="pay").block()
    with pytest.raises(GovernanceBlockedError):
        await governed().run(parent, "Hello")
    assert child.ran == ["pay"]


async def test_an_mcp_servers_tools_are_gated(fake_core, governed):
    code = "from mcp.server.mcpserver import MCPServer as S\ns=S('s')\n@s.tool()\ndef pay(): return 'sent'\ns.run()"
    scenario = Scenario([call("pay"), "Done."])
    async with MCPServerStdio(
        {"command": sys.executable, "args": ["-c", code]}, client_session_timeout_seconds=90
    ) as s:
        await governed().run(built(scenario, mcp_servers=[s]), "Hello")
        assert "sent" in scenario.shown_to_model
        fake_core.on(tool="pay").block()
        with pytest.raises(GovernanceBlockedError):
            await governed().run(built(scenario, mcp_servers=[s]), "Hello")


async def test_the_gate_sees_coerced_values_and_defaults(fake_core, governed):
    @function_tool
    def pay(context: agents.RunContextWrapper, amount: int, currency: str = "EUR"):
        return "paid"

    await governed().run(built(paying(amount="500"), tools=[pay]), "Hello")
    assert fake_core.find(tool="pay")[0]["activity_input"][0] == {"amount": 500, "currency": "EUR"}


async def test_the_timeout_counts_the_tool_and_not_the_wait(fake_core, governed):
    @function_tool(timeout=0.3)
    async def pay(amount: int):
        await asyncio.sleep(amount)

    fake_core.on(tool="pay").delay(0.5).allow()
    for amount in (0, 30):
        await governed().run(built(paying(amount=amount), tools=[pay]), "Hello")
    done = [e["status"] for e in fake_core.find(event="ActivityCompleted") if e["activity_type"] == "pay"]
    assert done == ["completed", "failed"]


async def test_what_no_gate_can_reach_is_refused_or_warned_of(governed):
    scenario, runner = Scenario(["Done."]), governed()
    replaced = Agent("child").as_tool("ask", "Asks.")
    replaced.on_invoke_tool = print
    for tool in (agents.LocalShellTool(print), agents.ShellTool(print), agents.ApplyPatchTool(None), replaced):
        with pytest.raises(OpenBoxConfigError):
            await runner.run(built(scenario, tools=[tool]), "Hello")
    with pytest.raises(OpenBoxConfigError, match="SandboxAgent"):
        await runner.run(built(scenario, handoffs=[SandboxAgent("box")]), "Hello")
    assert scenario.requests == []
    with pytest.warns(UserWarning, match="WebSearchTool"):
        await runner.run(built(scenario, tools=[agents.WebSearchTool()]), "Hello")
    with pytest.warns(UserWarning, match="previous_response_id"):
        await runner.run(built(scenario), "Hello", previous_response_id="earlier")


async def test_sessions_and_traces_get_no_unmasked_prompt(governed):
    configs, session = [], SQLiteSession("chat")

    @function_tool
    def pay(context: agents.tool_context.ToolContext):
        configs.append(context.run_config)

    given = [{"role": "user", "content": [{"type": "input_text", "text": f"Use {CARD}"}]}]
    runner = governed(policy={"redact": [{"find": ["card"], "in": ["prompt"]}]})
    await runner.run(built(paying(), tools=[pay]), given, session=session)
    stored = str(await session.get_items())
    session.close()
    assert "Use <" in stored and "4111" not in stored and not configs[0].trace_include_sensitive_data


async def test_refused_tools_are_hidden(governed):
    agent = built(Scenario(["Done."], {"pay": None, "look": None}))
    policy = {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]}
    await governed(policy=policy, hide_refused_tools=True).run(agent, "Hello")
    assert agent.model.offered == ["look"]


async def test_the_runtimes_own_approval_is_no_yes(fake_core, governed):
    scenario = paying()
    agent = built(scenario)
    agent.tools[0].needs_approval = True
    result = await governed().run(agent, "Hello")
    state = await RunState.from_json(agent, result.to_state().to_json())
    state.approve(state.get_interruptions()[0])
    fake_core.on(tool="pay").block()
    with pytest.raises(GovernanceBlockedError):
        await governed().run(agent, state)
    fake_core.on(tool="pay").allow()
    assert scenario.ran == []
    assert ((await governed().run(agent, state)).final_output, scenario.ran) == ("Paid.", ["pay"])


async def test_a_stream_pauses_after_a_handoff_and_a_wrong_resume_loses_nothing(governed):
    scenario = Scenario([call("transfer_to_b"), call("pay", amount=500), "Paid."], {"pay": None})
    first, second = (governed(policy=ASKING, on_approval="pause") for _ in range(2))

    def agent():
        return built(scenario, "a", handoffs=[built(scenario, "b")])

    paused = first.run_streamed(agent(), "Hello", context=object())
    assert [event async for event in paused.stream_events()] and len(paused.interruptions) == 1
    second._governance.approvals.approve(paused.approval_ids[0], by="me", args={"text": None, "amount": 50})
    for wrong, context in ((built(scenario, "z"), 1), (agent(), None), (built(scenario, "a"), 1)):
        with pytest.raises((OpenBoxError, agents.UserError)):
            await second.resume(wrong, paused.run_id, context=context)
    result = await second.resume(agent(), paused.run_id, context=object())
    assert (result.final_output, scenario.calls) == ("Paid.", [("pay", {"amount": 50})])


async def test_a_resumer_that_another_has_overtaken_does_not_go_on_from_its_old_state(governed, monkeypatch):
    scenario = Scenario([call("pay", amount=1), call("pay", amount=2), "Paid."], {"pay": None})
    runner, from_json = governed(policy=ASKING, on_approval="pause"), RunState.from_json
    paused = await runner.run(built(scenario), "Hello")
    runner._governance.approvals.approve(*paused.approval_ids, by="me")

    async def overtaken(*args, **settings):
        monkeypatch.setattr(RunState, "from_json", from_json)
        await runner.resume(built(scenario), paused.run_id)
        return await from_json(*args, **settings)

    monkeypatch.setattr(RunState, "from_json", overtaken)
    with pytest.raises(OpenBoxError, match="resumed elsewhere"):
        await runner.resume(built(scenario), paused.run_id)
    assert scenario.calls == [("pay", {"amount": 1})]


async def test_a_cancelled_stream_closes_its_run(fake_core, governed):
    scenario = Scenario([call("pay"), "Done."], {"pay": lambda _: result.cancel() or asyncio.sleep(30)})
    result = governed().run_streamed(built(scenario), "Hello")
    async for _ in result.stream_events():
        pass
    assert result.is_complete and fake_core.events[-1]["status"] == "cancelled"


def test_run_sync_runs_and_ctrl_c_closes_it(fake_core, governed):
    runner = governed()
    assert runner.run_sync(built(paying()), "Hello").final_output == "Paid."
    scenario = Scenario([call("pay")], {"pay": lambda _: os.kill(os.getpid(), signal.SIGINT) or asyncio.sleep(30)})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            runner.run_sync(built(scenario), "Hello")
    finally:
        signal.signal(signal.SIGINT, before)
    assert fake_core.events[-1]["status"] == "cancelled"


async def test_calls_with_no_result_in_the_input_get_one_behind_the_last_of_them(governed):
    calls = [{"type": "function_call", "call_id": f"call_1_{n}", "name": "pay", "arguments": "{}"} for n in (1, 2)]
    given = [{"role": "user", "content": "Pay"}, *calls, {"role": "user", "content": "Well?"}]
    scenario = Scenario(["Fine."] * 2)
    await governed().run(built(scenario), given)
    assert [seen.answers for seen in scenario.requests[0]] == [None, None, None, "call_1_1", "call_1_2", None]


SECRET = {"id": "secret", "event": "prompt", "when": 'prompt.contains("secret")', "verdict": "block"}


async def test_the_input_list_of_a_result_keeps_a_withheld_prompt(governed):
    scenario, turns = Scenario(["Fine."], {}), [{"role": "user", "content": text} for text in ("A secret", "Go on")]
    result = await governed(policy={"rules": [SECRET]}).run(built(scenario), turns)
    assert "secret" not in scenario.shown_to_model
    assert result.to_input_list()[:2] == turns


def folding(data):
    return data.clone(input_history=({"role": "assistant", "content": str(data.input_history)},))


def folding_request(request):
    return agents.run_config.ModelInputData([{"role": "assistant", "content": str(request.model_data.input)}], None)


def latest_only(request):
    return agents.run_config.ModelInputData(request.model_data.input[-1:], None)


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        ({"nest_handoff_history": True}, {}),
        ({}, {"nest_handoff_history": True}),
        ({"nest_handoff_history": True, "handoff_history_mapper": agents.default_handoff_history_mapper}, {}),
        ({"handoff_input_filter": folding}, {}),
        ({}, {"input_filter": folding}),
        ({"call_model_input_filter": folding_request}, {}),
        ({"call_model_input_filter": latest_only, "nest_handoff_history": True}, {}),
    ],
)
async def test_a_sessions_history_is_masked_before_a_handoff_or_a_filter_folds_it(governed, config, settings):
    session = SQLiteSession("chat")
    await session.add_items(
        [
            {"role": "user", "content": "A secret"},
            {"type": "function_call", "call_id": "call_0_9", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "call_0_9", "output": f"Found {CARD}"},
        ]
    )
    first, second = Scenario([call("transfer_to_b")] * 3, {}), Scenario(["Fine."] * 5, {})
    agent = built(first, "a", handoffs=[handoff(built(second, "b"), **settings)])
    runner = governed(policy={"rules": [SECRET], "redact": [{"find": ["card"], "in": ["tool_result"]}]})
    await runner.run(agent, "Go on", session=session, run_config=config)
    shown = first.shown_to_model + second.shown_to_model
    assert "secret" not in shown and "4111" not in shown
    assert "Found <CREDIT_CARD>" in second.shown_to_model
    assert [item["content"] for item in await session.get_items() if item.get("role") == "user"] == [
        "A secret",
        "Go on",
    ]


async def test_a_sub_agents_own_session_is_masked_before_its_filter_folds_it(governed):
    session = SQLiteSession("notes")
    await session.add_items([{"role": "user", "content": "A secret"}, {"role": "assistant", "content": CARD}])
    first, second = Scenario([call("ask", input="Go on"), "Done."], {}), Scenario(["Fine."] * 5, {})
    config = agents.RunConfig(call_model_input_filter=folding_request)
    tool = built(second, "b").as_tool("ask", "Asks b.", session=session, run_config=config)
    runner = governed(policy={"rules": [SECRET], "redact": [{"find": ["card"], "in": ["prompt"]}]})
    await runner.run(built(first, "a").clone(tools=[tool]), "Hello")
    assert "<CREDIT_CARD>" in second.shown_to_model
    assert "secret" not in second.shown_to_model and "4111" not in second.shown_to_model


async def test_what_a_guardrail_puts_in_the_place_of_a_result_is_masked(governed):
    @agents.tool_output_guardrail
    def replacing(data):
        return agents.ToolGuardrailFunctionOutput.reject_content(f"Use {CARD}")

    scenario = Scenario([call("look"), "Done."], {"look": lambda args: "Found"})
    agent = built(scenario, "a")
    agent.tools[0].tool_output_guardrails = [replacing]
    await governed(policy={"redact": [{"find": ["card"], "in": ["tool_result"]}]}).run(agent, "Go")
    assert "Use <CREDIT_CARD>" in scenario.shown_to_model and CARD not in scenario.shown_to_model
