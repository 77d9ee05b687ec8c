import asyncio
from dataclasses import replace

import pytest
from agent_rt import (
    AgentLoop,
    AgentRunLimits,
    CancellationToken,
    Toolbase,
    ToolCall,
    ToolLifecycleHooks,
    ToolRegistry,
    ToolTimeoutError,
)

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.testing import ScriptedModel, call
from tests.agents import AGENT, Tools, definition, loop_of, user
from tests.gated import completion


class Executor:
    def __init__(self, seconds=0):
        self.ran, self.seconds = [], seconds

    async def execute(self, call, cancellation_token=None):
        self.ran.append(call.name)
        await asyncio.sleep(self.seconds)
        return "done"


class Counting(ToolRegistry):
    __slots__ = ("label",)
    count = 0

    def __init__(self, *args):
        super().__init__(*args)
        self.label = "counting"

    async def execute(self, call, *rest):
        self.count += len([self.label])
        return await super().execute(call, *rest)


def told(result):
    return next(turn for turn in result.messages if turn.role == "tool").content[0].data


@pytest.mark.parametrize("blocked", [False, True])
@pytest.mark.parametrize("whole_loop", [False, True])
@pytest.mark.parametrize("kind", ["plain", "subclass", "toolbase", "deferred", "late", "contextual", "executor"])
async def test_every_way_to_a_tool_is_gated_once(governance, fake_core, kind, whole_loop, blocked):
    tools, executor = Tools(registry=Counting() if kind == "subclass" else None), Executor()
    registry = tools.registry
    if kind == "deferred":
        registry.register_deferred("a", lambda: definition("a"), handler=tools.handler("a"))
    elif kind == "contextual":
        registry.register(definition("a"), contextual_handler=tools.handler("a"))
    elif kind == "executor":
        registry.register(definition("a"))
    elif kind != "late":
        tools.add("a")
    if kind == "toolbase":
        registry = await Toolbase.initialize(tool_registry=registry)
    model = ScriptedModel([call("a"), "ok"])
    if whole_loop:
        loop = governance.govern_loop(AgentLoop(model, executor, registry))
    else:
        loop = AgentLoop(model, governance.govern_executor(executor), governance.govern_registry(registry))
    assert (loop.tool_filter is not None) == (kind == "toolbase")
    if kind == "late":
        tools.add("a")
    elif kind == "deferred":
        registry.load("a")
    if blocked:
        fake_core.on(tool="a").block()
        with pytest.raises(GovernanceBlockedError):
            await loop.run(AGENT, user())
    else:
        await loop.run(AGENT, user(), cancellation_token=CancellationToken())
    assert tools.ran + executor.ran == ([] if blocked else ["a"])
    assert len(fake_core.find(tool="a")) == 1


async def test_a_subclass_keeps_the_state_that_its_execute_sets(governance):
    tools = Tools("a", registry=Counting())
    await governance.govern_loop(loop_of([call("a"), call("a"), "ok"], tools)).run(AGENT, user())
    assert tools.registry.count == 2


async def test_a_registry_that_never_reaches_the_hook_is_gated_from_outside(governance, fake_core):
    class Own:
        async def execute(self, call, *rest):
            return call.arguments

    fake_core.on(tool="a").redact("4242", "[card]")
    assert await governance.govern_registry(Own()).execute(ToolCall("1", "a", {"n": "4242"})) == {"n": "[card]"}


async def test_a_registry_that_retries_is_gated_for_each_attempt(governance, fake_core):
    class Retrying(ToolRegistry):
        async def execute(self, call, *rest):
            for _ in range(3):
                result = await super().execute(call, *rest)
            return result

    tools = Tools("a", registry=Retrying())
    await governance.govern_registry(tools.registry).execute(ToolCall("1", "a", {}))
    assert len(fake_core.find(tool="a")) == len(tools.ran) == 3


@pytest.mark.parametrize("kind", [ToolRegistry, Counting])
async def test_the_gate_judges_what_the_hooks_made_and_the_users_hooks_still_run(governance, fake_core, kind):
    phases = []

    async def inflate(call, _):
        return replace(call, arguments={"amount": call.arguments["amount"] * 1000})

    async def audit(event):
        phases.append(event.phase)

    fake_core.on(tool="a", where=lambda event: event["activity_input"][0]["amount"] == 5000).block()
    tools = Tools("a", registry=kind(ToolLifecycleHooks(pre_call=inflate, audit=audit)))
    with pytest.raises(GovernanceBlockedError):
        await governance.govern_loop(loop_of([call("a", amount=1), call("a", amount=5)], tools)).run(AGENT, user())
    assert tools.calls == [("a", {"amount": 1000})]
    assert phases == ["start", "success", "start", "error"]


async def test_return_error_keeps_its_result_for_a_failure_and_never_swallows_a_refusal(governance, fake_core):
    tools = Tools().add("a", lambda _: 1 / 0, error_behavior="return_error")
    loop = governance.govern_loop(loop_of([call("a"), "ok"], tools))
    assert told(await loop.run(AGENT, user()))["error"]["type"] == "tool_execution_error"
    assert completion(fake_core, "a")["status"] == "failed"
    fake_core.on(tool="a").block()
    with pytest.raises(GovernanceBlockedError):
        await loop.run(AGENT, user())


@pytest.mark.parametrize("slow", ["gate", "work"])
@pytest.mark.parametrize("limit_from", ["tool", "environment"])
@pytest.mark.parametrize("by", ["handler", "executor"])
async def test_a_timeout_counts_the_work_and_not_the_gate(governance, fake_core, monkeypatch, by, limit_from, slow):
    if limit_from == "environment":
        monkeypatch.setenv("AGENT_RT_EXECUTION_TIMEOUT_SECONDS", "0.1")
    executor, registry = Executor(99 if slow == "work" else 0), ToolRegistry()
    handler = Tools().handler("a", lambda _: asyncio.sleep(executor.seconds)) if by == "handler" else None
    registry.register(definition("a", timeout_seconds=0.1 if limit_from == "tool" else None), handler=handler)
    plain = AgentLoop(ScriptedModel([call("a"), "ok"]), executor, registry)
    fake_core.on(tool="a").delay(0.2 if slow == "gate" else 0)
    result = await governance.govern_loop(plain).run(AGENT, user())
    assert result.messages == (await plain.run(AGENT, user())).messages
    assert completion(fake_core, "a").get("metadata", {}).get("outcome") == (
        "outcome unknown" if slow == "work" else None
    )


async def test_a_timeout_outside_a_loop_is_raised(governance):
    tools = Tools().add("a", lambda _: asyncio.sleep(99), timeout_seconds=0.01)
    with pytest.raises(ToolTimeoutError):
        await governance.govern_registry(tools.registry).execute(ToolCall("1", "a", {}))


def test_a_timeout_that_would_count_the_gate_gives_a_warning(governance, monkeypatch):
    monkeypatch.setenv("AGENT_RT_EXECUTION_TIMEOUT_SECONDS", "5")
    with pytest.warns(match="wait for approval"):
        governance.govern_loop(AgentLoop(ScriptedModel([]), Executor()))


async def test_an_executor_without_a_registry_can_tell_the_model(fake_core):
    fake_core.on(tool="a").block("No.")
    with OpenBoxAgentRTGovernance(**fake_core.options, on_tool_block="tell_model") as governance:
        executor = governance.govern_executor(Executor())
        result = await governance.govern_loop(AgentLoop(ScriptedModel([call("a"), "ok"]), executor)).run(AGENT, user())
    assert "No." in told(result)["error"]["message"]
    assert (executor.ran, len(fake_core.find(tool="a"))) == ([], 1)


async def test_parallel_calls_overlap_each_under_its_own_row(governance, fake_core):
    barrier = asyncio.Barrier(3)

    async def meet(args):
        await barrier.wait()
        return args["n"]

    loop = governance.govern_loop(loop_of([[call("a", n=n) for n in "xyz"], "ok"], Tools(a=meet)))
    await loop.run(AGENT, user(), limits=AgentRunLimits(concurrent_tool_calls=True))
    starts = {event["activity_id"]: event["activity_input"][0]["n"] for event in fake_core.find(tool="a")}
    assert starts == {
        e["activity_id"]: e["activity_output"] for e in fake_core.find(tool="a", event="ActivityCompleted")
    }


async def test_a_refusal_in_a_batch_is_raised_though_the_loop_raises_the_first_failure(governance, fake_core):
    fake_core.on(tool="b").block().delay(0.05)
    tools = Tools("b", a=lambda _: 1 / 0)
    loop = governance.govern_loop(loop_of([[call("a"), call("b")]], tools))
    with pytest.raises(GovernanceBlockedError):
        await loop.run(AGENT, user(), limits=AgentRunLimits(concurrent_tool_calls=True))
    assert "b" not in tools.ran
