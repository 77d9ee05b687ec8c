"""Runs stay apart, nest as sub-agents, and leave nothing behind."""

import asyncio
import contextlib
import gc
import weakref
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance import (
    GovernanceAPIError,
    GovernanceBlockedError,
    GovernanceHaltError,
    OpenBoxAgentRTGovernance,
    OpenBoxError,
    current_call,
)
from openbox_governance.run.frames import current_frame
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.gated import completion

pytestmark = pytest.mark.usefixtures("whole_record")


def run(governance, tools, name):
    return governance.govern_loop(loop_of([call(name), "ok"], tools)).run(AGENT, user())


async def test_one_halt_among_200_runs_ends_only_its_own_and_no_id_crosses(governance, fake_core):
    fake_core.on(tool="a", where=lambda event: event["session_id"] == "77").halt()
    tools = Tools(a=lambda _: current_call().run_id)

    async def one(number):
        with governance.context(session_id=str(number)):
            return await run(governance, tools, "a")

    results = await asyncio.gather(*map(one, range(200)), return_exceptions=True)
    assert isinstance(results.pop(77), GovernanceHaltError)
    assert [result.termination_reason for result in results] == ["completed"] * 199
    assert len(tools.ran) == 199
    owners = defaultdict(set)
    for event in fake_core.events:
        for name in {"run_id", "workflow_id", "activity_id"} & event.keys():
            owners[name, event[name]].add(event["session_id"])
    assert all(len(sessions) == 1 for sessions in owners.values())
    for event in fake_core.find(tool="a", event="ActivityCompleted"):
        assert event.get("activity_output") == (None if event["session_id"] == "77" else event["run_id"])


async def test_current_call_names_the_row_of_the_tool_and_nothing_outside_it(governance, fake_core):
    seen = []
    await run(governance, Tools(a=lambda _: seen.append(current_call())), "a")
    (start,) = fake_core.find(tool="a")
    assert (seen[0].run_id, seen[0].call_id, seen[0].tool) == (start["run_id"], start["activity_id"], "a")
    assert current_call() is None


@pytest.mark.parametrize("started_by_the_run", [False, True])
async def test_work_after_a_run_has_ended_belongs_to_no_run(governance, fake_core, started_by_the_run):
    ended, tasks = asyncio.Event(), []

    async def later():
        await ended.wait()
        found = current_call()
        async with governance.activity("later"):
            return found

    def spawn(_=None):
        tasks.append(asyncio.create_task(later()))

    if not started_by_the_run:
        spawn()
    await run(governance, Tools(a=spawn if started_by_the_run else None), "a")
    ended.set()
    assert await tasks[0] is None
    assert fake_core.find(tool="later")[0]["run_id"] != fake_core.find(tool="a")[0]["run_id"]
    assert not any("parent_workflow_id" in event for event in fake_core.events)


async def test_a_task_that_outlives_a_halted_run_cannot_go_on_in_a_new_one(governance, fake_core):
    fake_core.on(tool="stop").halt()

    async def later():
        await ended.wait()
        async with governance.activity("later"):
            pytest.fail("it ran")

    ended = asyncio.Event()
    with pytest.raises(GovernanceHaltError):
        async with governance.run_scope():
            task = asyncio.create_task(later())
            await governance.activity("stop").open()
    ended.set()
    with pytest.raises(GovernanceHaltError):
        await task


@pytest.mark.parametrize("refused", [False, True])
async def test_nothing_is_kept_for_a_finished_run(governance, fake_core, refused):
    states = []
    if refused:
        fake_core.on(tool="b").block()
    tools = Tools("b", a=lambda _: states.append(weakref.ref(current_frame.get().run)))
    loop = governance.govern_loop(loop_of([call("a"), call("b"), "ok"], tools))
    with contextlib.suppress(GovernanceBlockedError):
        await loop.run(AGENT, user())
    await governance.validate_key()  # the wire's thread lets go of its last callback
    gc.collect()
    assert states[0]() is None


async def test_a_sub_agent_is_recorded_under_the_tool_that_opened_it(governance, fake_core):
    async def delegate(_):
        await run(governance, Tools("inner"), "inner")

    await run(governance, Tools(outer=delegate), "outer")
    parent, child = fake_core.find(event="WorkflowStarted")
    assert child["parent_workflow_id"] == parent["workflow_id"]
    assert child["metadata"]["parent_activity_id"] == completion(fake_core, "outer")["activity_id"]
    assert completion(fake_core, "inner")["run_id"] == child["run_id"]


def catching(governance, inner):
    async def delegate(_):
        with contextlib.suppress(OpenBoxError):
            await run(governance, inner, "inner")

    return Tools(outer=delegate)


async def test_a_block_in_a_sub_agent_ends_the_parent_even_if_its_tool_catches_it(governance, fake_core):
    fake_core.on(tool="inner").block()
    with pytest.raises(GovernanceBlockedError):
        await run(governance, catching(governance, inner := Tools("inner")), "outer")
    assert not inner.ran
    assert completion(fake_core, "outer")["metadata"]["outcome"] == "may have partly run"


async def test_a_block_in_a_run_nested_without_a_tool_ends_the_parent_too(governance, fake_core):
    fake_core.on(tool="inner").block()
    with pytest.raises(GovernanceBlockedError):
        async with governance.run_scope():
            with contextlib.suppress(OpenBoxError):
                await run(governance, Tools("inner"), "inner")


@pytest.mark.parametrize("caught", [(OpenBoxError,), ()], ids=["caught", "not caught"])
async def test_a_refusal_that_is_raised_again_says_why_once(caught, governance, fake_core):
    fake_core.on(tool="inner").block()
    with pytest.raises(GovernanceBlockedError) as raised:
        async with governance.run_scope():
            with contextlib.suppress(*caught):
                async with governance.run_scope():
                    with contextlib.suppress(*caught):
                        await run(governance, Tools("inner"), "inner")
    assert str(getattr(raised.value, "__notes__", "")).count("catch it around the run") == len(caught)


async def test_a_sub_agents_halt_that_the_tool_catches_leaves_the_parent_running(governance, fake_core):
    fake_core.on(tool="inner").halt()
    result = await run(governance, catching(governance, inner := Tools("inner")), "outer")
    assert (result.termination_reason, inner.ran) == ("completed", [])


async def test_a_parents_halt_ends_its_sub_agents(governance, fake_core):
    fake_core.on(tool="stop").halt()
    inside, halted = asyncio.Event(), asyncio.Event()

    async def wait(_):
        inside.set()
        await halted.wait()

    tools = Tools("next", wait=wait)
    loop = governance.govern_loop(loop_of([call("wait"), call("next"), "ok"], tools))
    with pytest.raises(GovernanceHaltError):
        async with governance.run_scope():
            child = asyncio.create_task(loop.run(AGENT, user()))
            await inside.wait()
            await governance.activity("stop").open()
    halted.set()
    with pytest.raises(GovernanceHaltError):
        await child
    assert tools.ran == ["wait"]


@pytest.mark.parametrize("handling", ["caught", "wrapped", "return_error"])
async def test_a_refusal_inside_a_tool_cannot_be_swallowed_even_under_tell_model(fake_core, handling):
    fake_core.on(tool="inner").block()

    async def body(_):
        try:
            await governance.activity("inner").open()
        except OpenBoxError as refusal:
            if handling == "wrapped":
                raise ValueError from refusal
            if handling == "return_error":
                raise

    async with OpenBoxAgentRTGovernance(**fake_core.options, on_tool_block="tell_model") as governance:
        with pytest.raises(GovernanceBlockedError):
            await run(governance, Tools().add("outer", body, error_behavior="return_error"), "outer")
    assert completion(fake_core, "outer")["metadata"]["outcome"] == "may have partly run"


@pytest.mark.parametrize("answer", [{"verdict": "halt"}, {"verdict": "block"}, 401, 503, b"<html>"])
async def test_no_answer_to_the_last_completion_costs_the_result(governance, fake_core, answer):
    reply = ({}, answer, {"Retry-After": "3600"}) if isinstance(answer, int) else (answer,)
    fake_core.on(event="ActivityCompleted").reply(*reply)
    result = await governance.govern_loop(loop_of(["ok"])).run(AGENT, user())
    await governance.aclose()
    assert result.termination_reason == "completed"


async def test_a_halt_that_answers_a_completion_stops_the_run_at_its_next_gate(governance, fake_core):
    fake_core.on(tool="a", event="ActivityCompleted").halt("Enough.")
    with pytest.raises(GovernanceHaltError, match="Enough"):
        async with governance.run_scope() as state:
            async with governance.activity("a"):
                pass
            while state.refusal is None:
                await asyncio.sleep(0.001)
            await governance.activity("b").open()
    assert not fake_core.find(tool="b")


async def test_a_slow_completion_holds_up_only_the_end_of_the_run(governance, fake_core):
    async def once_b_has_started(_):
        async with asyncio.timeout(10):
            while not fake_core.find(tool="b"):
                await asyncio.sleep(0.001)

    fake_core.on(tool="a", event="ActivityCompleted").answer(once_b_has_started)
    await governance.govern_loop(loop_of([call("a"), call("b"), "ok"], Tools("a", "b"))).run(AGENT, user())
    assert fake_core.events[-1]["event_type"] == "WorkflowCompleted"


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, "cancelled"), (SystemExit, "terminated"), (ValueError, "failed")]
)
def test_sync_scopes_close_on_any_exception_and_raise_it_again(governance, fake_core, error, status):
    with pytest.raises(error), governance.run_scope("Hello"), governance.activity("a"):
        raise error
    assert completion(fake_core, "a")["status"] == fake_core.events[-1]["status"] == status


def test_an_error_that_cannot_be_printed_still_closes_its_row(governance, fake_core):
    class Mute(Exception):
        __str__ = None

    with pytest.raises(Mute), governance.activity("a"):
        raise Mute
    assert completion(fake_core, "a")["error"]["type"] == "Mute"


@pytest.mark.parametrize("embedded", [False, True])
def test_one_governance_serves_many_threads_and_event_loops(governance, embedded):
    tools = Tools("a")

    def work(_):
        with chosen.run_scope("Hello") as state, chosen.activity("sync"):
            assert current_call().run_id == state.run_id
        return asyncio.run(run(chosen, tools, "a")).termination_reason

    chosen = OpenBoxAgentRTGovernance(policy={"version": 1}, store="trail.db") if embedded else governance
    with chosen, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == ["completed"] * 8


def test_a_scope_is_used_once_and_a_closed_governance_refuses(governance):
    for scope in (governance.run_scope(), governance.activity("a")):
        with scope:
            pass
        with pytest.raises(RuntimeError, match="used once"), scope:
            pass
    governance.close()
    with pytest.raises(GovernanceAPIError, match="closed"), governance.activity("a"):
        pytest.fail("it ran")


@pytest.mark.parametrize(
    ("options", "starts", "ends", "workflow"),
    [
        ({"send_chain_start_event": False}, "llm_call a llm_call", "llm_call a llm_call", 0),
        ({"send_llm_start_event": False}, "a", "a", 2),
        ({"send_tool_start_event": False}, "llm_call llm_call", "llm_call llm_call", 2),
        ({"send_chain_end_event": False}, "llm_call a llm_call", "llm_call a llm_call", 1),
        ({"send_llm_end_event": False}, "llm_call a llm_call", "a", 2),
        ({"send_tool_end_event": False}, "llm_call a llm_call", "llm_call llm_call", 2),
        ({"skip_tool_types": ["a"]}, "llm_call llm_call", "llm_call llm_call", 2),
        ({"skip_tool_types": ["read"], "tool_type_map": {"a": "read"}}, "llm_call llm_call", "llm_call llm_call", 2),
    ],
)
async def test_each_option_turns_off_its_own_events_and_no_others(fake_core, options, starts, ends, workflow):
    warns = pytest.warns(match="is off") if "_start_" in next(iter(options)) else contextlib.nullcontext()
    with type(fake_core)() as core, warns, OpenBoxAgentRTGovernance(**core.options, **options) as governance:
        await run(governance, tools := Tools("a"), "a")
        assert tools.ran == ["a"]
        for kind, names in (("ActivityStarted", starts), ("ActivityCompleted", ends)):
            assert sorted(event["activity_type"] for event in core.find(event=kind)) == sorted(names.split())
        assert sum(event["event_type"].startswith("Workflow") for event in core.events) == workflow
