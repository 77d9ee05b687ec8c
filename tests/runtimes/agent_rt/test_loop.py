import asyncio
import typing
from dataclasses import replace

import pytest
from agent_rt import AgentLoop, AgentRunLimits, CancellationToken, Deadline, ModelRequest, TerminationReason

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance, create_openbox_agentrt
from openbox_governance.run.frames import current_frame
from openbox_governance.testing import FakeCore, ScriptedModel, call
from tests.agents import AGENT, Tools, loop_of, message, text_of, user


async def ignore(_):
    pass


@pytest.fixture(params=["run", "run_streaming"])
def start(request):
    extra = (ignore,) if request.param == "run_streaming" else ()
    return lambda loop, **settings: getattr(loop, request.param)(AGENT, user(), *extra, **settings)


@pytest.mark.parametrize("watched", [None, "deadline", "token"])
async def test_a_governed_run_gives_the_same_result_with_every_step_recorded(governance, fake_core, start, watched):
    settings = {
        "deadline": {"limits": AgentRunLimits(timeout_seconds=99)},
        "token": {"cancellation_token": CancellationToken()},
    }.get(watched, {})
    plain = loop_of([call("a", id=1), "All done."], Tools("a"))
    before = dict(vars(plain)), dict(vars(plain.tool_registry))
    assert await start(governance.govern_loop(plain), **settings) == await start(plain, **settings)
    assert (vars(plain), vars(plain.tool_registry)) == before
    assert [event["activity_type"] for event in fake_core.find(event="ActivityStarted")] == [
        "llm_call",
        "a",
        "llm_call",
    ]
    assert len({event["run_id"] for event in fake_core.events}) == 1
    assert fake_core.events[-1]["event_type"] == "WorkflowCompleted"


@pytest.mark.parametrize("reason", [*typing.get_args(TerminationReason), "invented_later"])
async def test_an_ending_that_is_returned_is_recorded_for_what_it_is(governance, fake_core, reason):
    class Ending(AgentLoop):
        async def run(self, *args, **settings):
            return replace(await super().run(*args, **settings), termination_reason=reason)

    result = await governance.govern_loop(Ending(ScriptedModel(["ok"]))).run(AGENT, user())
    end = fake_core.events[-1]
    statuses = dict.fromkeys(["completed", "waiting_for_approval"], "completed")
    statuses |= dict.fromkeys(["cancelled", "stop_requested"], "cancelled")
    assert result.termination_reason == end["metadata"]["termination_reason"] == reason
    assert end["status"] == statuses.get(reason, "failed")


@pytest.mark.parametrize(
    ("reason", "settings"),
    [
        ("max_turns", {"limits": AgentRunLimits(max_turns=1)}),
        ("max_tool_calls", {"limits": AgentRunLimits(max_tool_calls=1)}),
        ("budget_exhausted", {"limits": AgentRunLimits(max_total_tokens=1)}),
        ("stop_requested", {"stop_requested": lambda: True}),
    ],
)
async def test_the_loops_own_limits_fail_the_run(governance, fake_core, start, reason, settings):
    result = await start(governance.govern_loop(loop_of([call("a"), call("a"), "ok"], Tools("a"))), **settings)
    assert (result.termination_reason, fake_core.events[-1]["event_type"]) == (reason, "WorkflowFailed")


@pytest.mark.parametrize("where", ["prompt", "model", "tool"])
@pytest.mark.parametrize("how", ["token", "task", "timed task", "limit", "deadline"])
async def test_a_run_that_is_cut_off_is_never_recorded_as_completed(governance, fake_core, start, how, where):
    token, events = CancellationToken(), asyncio.get_running_loop()

    async def stall(_):
        if how == "token" or "task" in how:
            events.call_soon_threadsafe(token.cancel if how == "token" else task.cancel)
        await asyncio.sleep(0.5 if where == "prompt" else 99)

    if where == "prompt":
        fake_core.on(event="SignalReceived").answer(stall)
    tools = Tools(a=stall)
    loop = loop_of([stall if where == "model" else call("a")], tools)
    loop.deadline = Deadline.after(0.2) if how == "deadline" else None
    limits = AgentRunLimits(timeout_seconds={"limit": 0.2, "timed task": 99}.get(how))
    settings = {"limits": limits, "cancellation_token": token if how == "token" else None}
    task = asyncio.create_task(start(governance.govern_loop(loop), **settings))
    timed_out = how in ("limit", "deadline")
    if "task" in how:
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        assert (await task).termination_reason == ("timeout" if timed_out else "cancelled")
    assert fake_core.events[-1]["status"] == ("failed" if timed_out else "cancelled")
    assert where != "prompt" or not loop.provider.requests
    if tools.ran:
        assert fake_core.find(tool="a", event="ActivityCompleted")[0]["metadata"]["outcome"] == "outcome unknown"


@pytest.mark.parametrize("limit", [None, 99])
@pytest.mark.parametrize("gate", ["SignalReceived", "ActivityStarted"])
async def test_a_refused_prompt_never_reaches_the_model(governance, fake_core, start, gate, limit):
    fake_core.on(event=gate).block()
    with pytest.raises(GovernanceBlockedError):
        await start(governance.govern_loop(loop := loop_of(["ok"])), limits=AgentRunLimits(timeout_seconds=limit))
    assert not loop.provider.requests


async def test_the_prompt_is_screened_once_even_with_earlier_history(governance, fake_core):
    history = [*user("Before"), message("assistant", "Yes"), *user("Now")]
    await governance.govern_loop(AgentLoop(ScriptedModel(["ok"], offset=1))).run(AGENT, history)
    assert [event["activity_input"] for event in fake_core.find(model=True)] == [[{"prompt": "Now"}]]


@pytest.mark.parametrize(("prompt", "model"), [("Other", "small"), ("Hello", "large")])
async def test_a_request_that_differs_from_the_pre_screen_is_gated_afresh(governance, fake_core, prompt, model):
    provider = governance.govern_provider(ScriptedModel(["ok"]))
    async with governance.run_scope("Hello", model="small"):
        await provider.complete(ModelRequest(messages=tuple(user(prompt)), model=model))
    unused, used = fake_core.find(model=True)
    assert (used["activity_input"], used["llm_model"]) == ([{"prompt": prompt}], model)
    ends = {event["activity_id"]: event for event in fake_core.find(event="ActivityCompleted")}
    assert ends[unused["activity_id"]]["metadata"]["outcome"] == "not run"


async def test_what_is_masked_stays_masked_and_the_callers_messages_do_not_change(governance, fake_core):
    fake_core.on(model=True, times=1).redact("4242", "[card]")
    loop, messages = loop_of([call("a"), "ok"], Tools("a")), user("Pay 4242")
    result = await governance.govern_loop(loop).run(AGENT, messages)
    assert "4242" not in repr((loop.provider.requests, result.messages))
    assert text_of(messages[0]) == "Pay 4242"


@pytest.mark.parametrize("limit", [None, 99])
async def test_a_stream_that_the_loop_never_closes_still_has_its_row_closed(governance, fake_core, limit):
    async def give_up(_):
        assert current_frame.get().activity is None
        raise LookupError

    loop = governance.govern_loop(loop_of(["A long reply."]))
    with pytest.raises(LookupError):
        await loop.run_streaming(AGENT, user(), give_up, limits=AgentRunLimits(timeout_seconds=limit))
    assert fake_core.find(model=True, event="ActivityCompleted")[0]["status"] == "cancelled"


async def test_a_reader_that_stops_after_the_first_chunk_closes_the_row_and_the_run(governance, fake_core):
    class Watching(ScriptedModel):
        async def stream(self, request):
            try:
                async for event in super().stream(request):
                    yield event
            finally:
                bound.append(current_frame.get())

    bound = []
    async for _ in governance.govern_provider(Watching(["A long reply."])).stream(ModelRequest(tuple(user()))):
        assert current_frame.get() is None
        break
    async with asyncio.timeout(10):
        while not fake_core.find(event="WorkflowFailed"):
            await asyncio.sleep(0.001)
    assert fake_core.events[-1]["status"] == "cancelled"
    assert bound[0].activity.name == "llm_call"


async def test_a_stream_that_ends_early_is_a_failure(governance, fake_core):
    class Cut(ScriptedModel):
        async def stream(self, request):
            yield await anext(super().stream(request))

    with pytest.raises(RuntimeError, match="without a completed"):
        await governance.govern_loop(AgentLoop(Cut(["ok"]))).run_streaming(AGENT, user(), ignore)
    assert fake_core.find(model=True, event="ActivityCompleted")[0]["status"] == "failed"


def test_no_wrapper_hands_out_an_ungoverned_way_to_the_model(governance):
    class Plain:
        name, region = "plain", "eu"

        async def complete(self, request): ...

        async def embed(self, text): ...

    provider = governance.govern_provider(Plain())
    assert (provider.name, provider.region) == ("plain", "eu")
    assert not any(hasattr(provider, name) for name in ("stream", "embed", "_client"))
    with pytest.raises(TypeError, match="AgentLoop"):
        governance.govern_loop(provider)


async def test_governing_twice_gates_once_and_adds_no_guardrail(governance, fake_core):
    registry = governance.govern_registry(Tools("a").registry)
    plain = AgentLoop(governance.govern_provider(ScriptedModel([call("a"), "ok"])), tool_registry=registry)
    loop = governance.govern_loop(governance.govern_loop(plain))
    await loop.run(AGENT, user())
    assert len(fake_core.find(event="ActivityStarted")) == 3
    assert len(fake_core.find(event="WorkflowStarted")) == 1
    assert loop.input_guardrails == plain.input_guardrails


@pytest.mark.parametrize("refuser", [None, 0, 1])
async def test_two_governances_on_one_loop_both_judge_every_call(governance, fake_core, refuser):
    with FakeCore() as other_core:
        async with await create_openbox_agentrt(**other_core.options) as other:
            cores, tools = (fake_core, other_core), Tools("a")
            loop = other.govern_loop(governance.govern_loop(loop_of([call("a"), "ok"], tools)))
            if refuser is None:
                await loop.run(AGENT, user())
                assert [len(core.find(event="ActivityStarted")) for core in cores] == [3, 3]
            else:
                cores[refuser].on(tool="a").block()
                with pytest.raises(GovernanceBlockedError):
                    await loop.run(AGENT, user())
            assert bool(tools.ran) == (refuser is None)
            other_core.assert_closed()


async def test_two_governances_never_undo_each_others_masks(governance, fake_core):
    with FakeCore() as other_core, OpenBoxAgentRTGovernance(**other_core.options) as other:
        fake_core.on(tool="a").redact("4242", "[card]")
        other_core.on(tool="a").redact("ann@example.com", "[email]")
        plain = loop_of([call("a", card="4242", to="ann@example.com"), "ok"], tools := Tools("a"))
        await other.govern_loop(governance.govern_loop(plain)).run(AGENT, user())
    assert tools.calls == [("a", {"card": "[card]", "to": "[email]"})]


def test_a_rule_about_a_tool_that_the_agent_lacks_gives_a_warning():
    policy = {"version": 1, "rules": [{"id": "no", "tool": "refnud", "verdict": "block"}]}
    with OpenBoxAgentRTGovernance(policy=policy, store=":memory:") as governance, pytest.warns(match="refnud"):
        governance.govern_loop(loop_of([], Tools("refund")))


def test_the_tools_of_an_agent_that_was_wrapped_earlier_give_no_warning():
    policy = {"rules": [{"id": "no", "tool": ["refund", "wipe"], "verdict": "block"}]}
    with OpenBoxAgentRTGovernance(policy=policy, store=":memory:") as governance:
        with pytest.warns(match="wipe"):
            governance.govern_loop(loop_of([], Tools("refund")))
        with pytest.warns(match="wipe") as warned:
            governance.govern_loop(loop_of([], Tools("search")))
    assert len(warned) == 1
