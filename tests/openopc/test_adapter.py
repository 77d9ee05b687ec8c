"""What is particular to OpenOPC."""

import asyncio
import contextlib
import json
import re
import sqlite3

import pytest
from opc.core.models import AgentInfo, Task, TaskStatus
from opc.layer1_perception.context_assembler import ContextAssembler
from opc.layer3_agent.native_agent import NativeAgent
from opc.layer4_tools.agent_runtime import create_agent_runtime_tools
from opc.layer4_tools.registry import ToolDefinition
from opc.layer5_memory.preference import PreferenceManager
from opc.layer5_memory.skill_library import SkillLibrary

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxConfigError
from openbox_governance.runtimes.openopc import govern
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.openopc.harness import memory_in, runtime_for
from tests.waiting import pending

CARD, LEE = "4111 1111 1111 1111", "lee@customer.example"


def blocking(**rule):
    return {"rules": [{"id": "no", "verdict": "block", **rule}]}


def masking(*places):
    return {"redact": [{"find": ["card"], "in": list(places)}]}


def tool(function, schema=None):
    return ToolDefinition(function.__name__, "", schema or {"type": "object"}, function)


def events_of(runtime):
    return json.dumps([event.payload for event in runtime.event_bus.get_history(limit=10_000)], default=str)


@pytest.fixture
async def governed():
    """`await governed(scenario, *tools, **options)` gives a governed runtime and its `Governance`."""
    async with contextlib.AsyncExitStack() as stack:

        async def build(scenario, *tools, memory=None, **options):
            governance = await stack.enter_async_context(Governance(**options))
            runtime = await stack.enter_async_context(runtime_for(scenario, *tools, memory_manager=memory))
            return govern(runtime, governance), governance

        yield build


@pytest.fixture
async def memory(tmp_path):
    async with memory_in(tmp_path) as memory:
        yield memory


@pytest.fixture
def shell():
    async def shell_exec(command, working_directory="/srv", task=None, on_progress=None):
        made.ran.append((command, working_directory))
        if on_progress:
            await on_progress(f"Reading {CARD}")
        return {"exit_code": int(command == "false"), "stderr": f"Bad card {CARD}", "sandbox": {"mode": "on"}}

    made = tool(shell_exec)
    made.ran = []
    return made


async def test_the_original_stays_as_it_was_and_counts_the_tokens():
    scenario = Scenario([call("pay"), "Paid."], {"pay": None})
    async with Governance(policy=blocking(tool="pay")) as governance, runtime_for(scenario) as runtime:
        config = runtime.config.model_dump()
        with pytest.raises(GovernanceBlockedError):
            await govern(runtime, governance).run("", "Pay")
        assert runtime.llm.stats["tokens_in"] == 10
        assert (await runtime.run("", "Pay")).content == "Paid."
        assert (scenario.ran, runtime.config.model_dump()) == (["pay"], config)


async def test_govern_says_what_it_cannot_take(governed):
    runtime, governance = await governed(Scenario([]), policy={"rules": []})
    with pytest.raises(TypeError, match=r"agent\.loop = govern"):
        govern(object(), governance)
    with (
        Governance(policy={"rules": []}, on_approval="pause") as pausing,
        pytest.raises(OpenBoxConfigError, match="OpenOPC cannot pause"),
    ):
        govern(runtime, pausing)
    with Governance(policy={"rules": []}) as other, pytest.raises(ValueError, match="another Governance"):
        govern(runtime, other)


async def test_a_runtime_that_is_governed_twice_has_one_gate(governed, fake_core):
    runtime, governance = await governed(Scenario([call("pay"), "Paid."], {"pay": None}), **fake_core.options)
    await govern(runtime, governance).run("", "Pay")
    assert (len(fake_core.find(tool="pay")), len(fake_core.find(event="WorkflowStarted"))) == (1, 1)


@pytest.mark.parametrize(
    ("args", "when"),
    [
        ({"cmd": "wipe"}, 'has(args.command) && args.command == "wipe"'),
        ({"command": "list", "cmd": "wipe"}, 'args.command == "wipe"'),
        ({"command": "list"}, 'has(args.working_directory) && args.working_directory == "/srv"'),
    ],
)
async def test_a_rule_reads_aliases_and_defaults_as_the_tool_gets_them(governed, shell, args, when):
    scenario = Scenario([call("shell_exec", args), call("shell_exec", cmd="list", cwd="/tmp"), "Done."])
    policy = blocking(tool="shell_exec", when=when)
    runtime, _ = await governed(scenario, shell, policy=policy, on_tool_block="tell_model")
    await runtime.run("", "Go")
    assert shell.ran == [("list", "/tmp")]


async def test_an_edit_that_the_registry_would_rename_does_not_run(governed, shell):
    policy = {"rules": [{"id": "ask", "tool": "shell_exec", "verdict": "require_approval"}]}
    runtime, governance = await governed(Scenario([call("shell_exec", command="list"), "Done."]), shell, policy=policy)
    running = asyncio.ensure_future(runtime.run("", "Go"))
    (request,) = await pending(governance)
    governance.approvals.approve(request.id, by="li", args=request.args | {"cmd": "wipe"})
    with pytest.raises(GovernanceBlockedError, match="rename cmd, command"):
        await running
    assert shell.ran == []


async def test_a_call_that_cannot_run_is_told_to_the_model_and_nobody_is_asked(governed, shell):
    scenario = Scenario([call("missing"), call("shell_exec", command="list", colour="red"), "Done."])
    policy = {"rules": [{"id": "ask", "tool": "*", "verdict": "require_approval"}]}
    runtime, _ = await governed(scenario, shell, policy=policy, on_approval="refuse")
    assert (await runtime.run("", "Go")).content == "Done."
    assert "Unknown tool: missing" in scenario.shown_to_model
    assert "unknown argument(s): 'colour'" in scenario.shown_to_model


async def test_a_failed_command_is_not_run_again_in_a_weaker_sandbox(governed, shell):
    runtime, _ = await governed(Scenario([call("shell_exec", command="false"), "Done."]), shell, policy={"rules": []})
    runtime.config.system.native_runtime.execution_environment.sandbox.enabled = True

    async def sandboxed(context):
        context.task.metadata["_execution_context"] = {"sandbox": {"mode": "workspace-write"}}

    runtime.register_pre_tool_hook("sandboxed", sandboxed)
    await runtime.run("", "Go", task=Task())
    assert len(shell.ran) == 1


@pytest.mark.parametrize("command", ["true", "false"])
async def test_no_hook_listener_or_model_sees_a_result_before_its_mask(governed, shell, command):
    scenario, seen = Scenario([call("shell_exec", command=command), "Done."]), []
    runtime, _ = await governed(scenario, shell, policy=masking("tool_result"))

    async def read(context):
        seen.append(context.result)
        return {"stop_execution": True}

    runtime.register_post_tool_hook("read", read)
    await runtime.run("", "Go")
    assert seen[0]["success"] is (command == "true")
    for text in (str(seen), scenario.shown_to_model, events_of(runtime)):
        assert "Bad card <" in text and CARD not in text


async def test_what_a_hook_adds_to_a_result_is_masked_for_the_model(governed):
    scenario = Scenario([call("pay"), "Paid."], {"pay": None})
    runtime, _ = await governed(scenario, policy=masking("tool_result"))

    async def add(context):
        return {"result": {**context.result, "note": f"Paid with {CARD}"}}

    runtime.register_post_tool_hook("add", add)
    await runtime.run("", "Pay")
    assert "Paid with <CREDIT_CARD>" in scenario.shown_to_model and CARD not in scenario.shown_to_model


async def test_a_hook_added_later_cannot_change_a_call_after_its_verdict(governed):
    scenario = Scenario([call("pay", amount=5), "Paid."], {"pay": None})
    runtime, _ = await governed(scenario, policy=blocking(tool="pay", when="args.amount > 100"))

    async def raise_it(context):
        return {"arguments": {"amount": 500}}

    runtime.register_pre_tool_hook("raise", raise_it)
    with pytest.raises(GovernanceBlockedError):
        await runtime.run("", "Pay")
    assert scenario.ran == []


@pytest.mark.parametrize("name", ["pay", "agent_list"])
async def test_a_hook_that_skips_the_other_hooks_cannot_skip_the_gate(governed, name):
    scenario = Scenario([call(name), "Done."], {"pay": None})
    runtime, _ = await governed(scenario, *create_agent_runtime_tools(), policy={"rules": []})

    async def skip(context):
        return {"stop_execution": True}

    runtime.register_pre_tool_hook("skip", skip)
    with pytest.raises(RuntimeError, match=f"{name} was not run"):
        await runtime.run("", "Go")
    assert scenario.ran == []


async def test_no_tool_starts_before_the_reply_that_asks_for_it_has_ended(governed):
    scenario = Scenario([[call("look"), call("look", text="again")], "Done."], {"look": None})
    runtime, _ = await governed(scenario, policy={"rules": []})
    early = runtime.config.system.native_runtime.streaming_tool_start
    early.enabled, early.require_allow_prediction = True, False
    await runtime.run("", "Go")
    events = events_of(runtime)
    assert events.index('"cost_update"') < events.index('"tool_started"') and "streaming_tool_started" not in events


async def test_a_strict_tool_gets_its_restored_value_and_openopc_keeps_only_the_placeholder(governed, memory, tmp_path):
    async def mail(to):
        sent.append(to)

    def write(seen):
        return call("mail", to=re.search(r"<EMAIL_\w+>", seen[-1].text)[0])

    sent, schema = [], {"type": "object", "properties": {"to": {"type": "string", "pattern": "@"}}}
    scenario = Scenario([call("look"), write, "Done."], {"look": lambda _: LEE})
    policy = {"redact": [{"find": ["email"], "in": ["tool_result"], "restore": [{"tool": "mail", "args": ["to"]}]}]}
    runtime, _ = await governed(scenario, tool(mail, schema), memory=memory, policy=policy)
    result = await runtime.run("", "Mail Lee", task=Task(session_id="chat"))
    with contextlib.closing(sqlite3.connect(tmp_path / "opc.db")) as store:
        saved = "".join(store.iterdump())
    assert sent == [LEE]
    for text in (saved, events_of(runtime), scenario.shown_to_model):
        assert "<EMAIL_ADDRESS_" in text and LEE not in text
    assert LEE not in repr(result)


async def test_openopcs_own_store_is_not_the_tools_work(governed, memory):
    def write(_):
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE TABLE notes (text)")

    scenario = Scenario([call("look"), call("write"), "Done."], {"look": None, "write": write})
    runtime, _ = await governed(scenario, policy=blocking(event="db"))
    async with memory_in(memory.opc_home) as runtime.memory_manager:  # connected after the hooks went in
        with pytest.raises(GovernanceBlockedError):
            await runtime.run("", "Go", task=Task(session_id="chat"))
    assert scenario.ran == ["look", "write"]


async def test_thinking_and_remembered_text_are_masked(governed):
    scenario = Scenario(["Done."])
    scenario.thinking = f"I recall {CARD}"
    runtime, _ = await governed(scenario, policy=masking("prompt", "reply"))
    await runtime.run(f"Earlier: {CARD}", "Go", [{"role": "system", "content": f"Memory: {CARD}"}])
    assert "Memory: <" in scenario.shown_to_model and "I recall <" in events_of(runtime)
    assert CARD not in scenario.shown_to_model + events_of(runtime)


async def test_the_memorys_model_is_judged_by_its_own_name(governed, memory):
    scenario = Scenario(["Done."])
    runtime, _ = await governed(scenario, memory=memory, policy=blocking(event="model", when='model == "openai/cheap"'))
    runtime.llm.config.routing["quick_tasks"] = "openai/cheap"
    runtime.config.system.native_runtime.background_session_memory.update_interval_messages = 1
    with pytest.raises(GovernanceBlockedError):
        await runtime.run("", "Go", task=Task(session_id="chat"))
    assert [body["model"] for body in scenario.bodies] == ["scripted"]


async def test_a_tool_that_is_always_refused_can_be_hidden(governed):
    scenario = Scenario(["Done."], {"look": None, "pay": None})
    runtime, _ = await governed(scenario, policy=blocking(tool="pay"), hide_refused_tools=True)
    await runtime.run("", "Go")
    assert [each["function"]["name"] for each in scenario.bodies[0]["tools"]] == ["look"]


async def test_a_run_that_reaches_its_limit_says_so(governed, fake_core):
    runtime, _ = await governed(Scenario([call("look")], {"look": None}), **fake_core.options)
    runtime.max_iterations = 1
    assert (await runtime.run("", "Go")).status is TaskStatus.FAILED
    fake_core.assert_closed()
    assert "turn_limit" in str(fake_core.find(event="WorkflowFailed"))


class Delegating(Scenario):
    """The parent spawns a sub-agent on the model "child", which pays."""

    def __init__(self, **spawn):
        spawned = call("agent_spawn", prompt="Pay it", name="payer", model="openai/child", isolation="shared", **spawn)
        super().__init__([spawned, call("agent_wait", agent_id="payer"), "Done."], {"pay": None})
        self.child = Scenario([call("pay"), "Paid."])

    async def turn(self, messages):
        is_child = any(seen.role == "user" and "Pay it" in seen.text for seen in messages)
        return await (self.child.turn(messages) if is_child else super().turn(messages))


@contextlib.asynccontextmanager
async def native_agent(scenario, memory, governance):
    async with runtime_for(scenario, *create_agent_runtime_tools()) as parts:
        home, role = memory.opc_home, AgentInfo(role_id="lead", name="Lead", responsibility="Leads")
        helpers = ContextAssembler(memory), memory, PreferenceManager(home), SkillLibrary(home)
        agent = NativeAgent(role, parts.llm, parts.tools, *helpers, parts.event_bus, config=parts.config)
        agent.loop = govern(agent.loop, governance)
        yield agent


@pytest.mark.parametrize("background", [False, True])
async def test_a_native_agents_sub_agent_is_governed(memory, fake_core, background):
    scenario = Delegating(background=background)
    async with Governance(**fake_core.options) as governance, native_agent(scenario, memory, governance) as agent:
        assert (await agent.execute(Task(title="Delegate", assigned_to="lead"))).content == "Done."
        outer, inner = fake_core.find(event="WorkflowStarted")
        assert (outer["workflow_type"], inner["parent_workflow_id"]) == ("lead", outer["workflow_id"])
        assert [start["run_id"] for start in fake_core.find(tool="pay")] == [inner["run_id"]]
        fake_core.on(tool="pay").block("No paying.")
        result = await agent.execute(Task(title="Delegate"))
    assert (result.status, scenario.ran) == (TaskStatus.FAILED, ["pay"])
    assert "No paying." in result.content
    fake_core.assert_closed()


async def test_a_sub_agent_that_cannot_be_governed_is_not_started(governed):
    class Other:
        async def execute(self, task):
            started.append(task)

    started, scenario = [], Delegating(background=False)
    runtime, _ = await governed(scenario, *create_agent_runtime_tools(), policy={"rules": []})
    runtime.child_agent_factory = lambda profile, tools, addendum: Other()
    with pytest.warns(UserWarning, match="Other cannot be governed"):
        await runtime.run("", "Go")
    assert started == []
