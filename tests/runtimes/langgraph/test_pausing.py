import asyncio
import contextlib
import json
import operator
import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from openbox_core.errors import OpenBoxConfigError, OpenBoxError

from openbox_governance.runtimes.langchain import GovernanceMiddleware
from openbox_governance.runtimes.langgraph import govern
from tests.runtimes.langgraph.graphs import HELLO, PAUSING, THREAD, Model, agent, asks, single
from tests.waiting import pending

BOTH = [asks(("look", {}), ("pay", {"amount": 5})), "Done."]
RESUME = Command(resume=True)


def texts(state):
    return [each.text for each in state["messages"][2:]]


@pytest.mark.parametrize("shape", ["top", "subgraph", "in a plain parent", "create_agent", "with middleware"])
def test_a_sibling_call_runs_once_and_keeps_its_result(shop, invoke, shape):
    governance, model, saving = shop.open(**PAUSING), Model(replies=BOTH), {"checkpointer": InMemorySaver()}
    graph = {
        "top": lambda: agent(model, shop.tools, **saving),
        "subgraph": lambda: single(agent(model, shop.tools), **saving),
        "in a plain parent": lambda: single(govern(agent(model, shop.tools), governance), **saving),
        "create_agent": lambda: create_agent(model, shop.tools, **saving),
        "with middleware": lambda: create_agent(
            model, shop.tools, middleware=[GovernanceMiddleware(governance)], **saving
        ),
    }[shape]()
    graph = graph if shape == "in a plain parent" else govern(graph, governance)
    first, again = (invoke(graph, given, THREAD)["__interrupt__"][0].value for given in (HELLO, RESUME))
    assert first == again and [first["approval_id"]] == [request.id for request in shop.waiting()]
    shop.approve()
    assert texts(invoke(graph, RESUME, THREAD)) == ['{"found": "all is well"}', "paid", "Done."]
    assert (shop.ran, governance.approvals.resumable()) == (["look", 5], [])


def test_a_sibling_whose_arguments_have_changed_does_not_get_its_saved_result(shop):
    said = ["first"]
    calls = RunnableLambda(lambda _: {"messages": [asks(("look", {"text": said[-1]}), ("pay", {"amount": 5}))]})
    graph = shop.govern(single(calls | ToolNode(shop.tools), checkpointer=InMemorySaver()), **PAUSING)
    graph.invoke(HELLO, THREAD)
    said.append("second")
    shop.approve()
    assert [each.text for each in graph.invoke(RESUME, THREAD)["messages"][1:]] == ['{"found": "second"}', "paid"]


def sorry(*_):
    return ToolMessage("Sorry.", tool_call_id="1")


# It is compiled before anything is governed, as an application's first graph is.
CATCHING = single(lambda _, config: config["configurable"]["catching"].invoke(HELLO), checkpointer=InMemorySaver())


def test_a_graph_from_before_the_first_govern_does_not_drop_a_pause(shop):
    catching = agent(Model(replies=BOTH), shop.tools).with_fallbacks([RunnableLambda(lambda _: {})])
    config = {"configurable": {"thread_id": str(shop.folder), "catching": catching}}
    assert "__interrupt__" in shop.govern(CATCHING, **PAUSING).invoke(HELLO, config)


@pytest.mark.parametrize("catcher", ["wrap_tool_call", "with_fallbacks", "a parent's node"])
def test_code_that_catches_every_error_does_not_drop_a_pause(shop, invoke, catcher):
    def catching(request, execute):
        try:
            return execute(request)
        except Exception:
            return sorry()

    model, fallback = Model(replies=BOTH), [RunnableLambda(lambda _: {"messages": [sorry()]})]
    if catcher == "wrap_tool_call":
        node = agent(model, ToolNode(shop.tools, wrap_tool_call=catching))
    elif catcher == "with_fallbacks":
        node = agent(model, ToolNode(shop.tools).with_fallbacks(fallback))
    else:
        node = agent(model, shop.tools).with_fallbacks(fallback)
    graph = shop.govern(single(node, checkpointer=InMemorySaver()), **PAUSING)
    assert [each.value["tool"] for each in invoke(graph, HELLO, THREAD).get("__interrupt__", ())] == ["pay"]
    shop.approve()
    assert texts(invoke(graph, RESUME, THREAD)) == ['{"found": "all is well"}', "paid", "Done."]
    assert shop.ran == ["look", 5]


def test_a_handoff_from_a_parallel_branch_runs_once_and_withdraws_the_call_that_waits(shop):
    @tool
    def hand_over():
        """Hand over, once the other branch has paused."""
        time.sleep(0.3)
        shop.ran.append("handed over")
        return Command(graph=Command.PARENT, update={"messages": [sorry()]})

    model = Model(replies=[asks(("pay", {"amount": 5}), ("hand_over", {}))])
    graph = single(create_agent(model, [shop.pay, hand_over]), checkpointer=InMemorySaver())
    assert "__interrupt__" not in shop.govern(graph, **PAUSING).invoke(HELLO, THREAD)
    assert (shop.ran, shop.waiting()) == (["handed over"], [])


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_calls_that_are_approved_one_by_one_each_run_once(shop, invoke, durability):
    @tool
    async def slow(call_id: Annotated[str, InjectedToolCallId]):
        """Finishes after its siblings have paused."""
        await asyncio.sleep(0.05)
        shop.ran.append("slow")
        return Command(update={"messages": [ToolMessage("late", tool_call_id=call_id)]})

    slow.func = lambda call_id: asyncio.run(slow.coroutine(call_id))
    model = Model(replies=[asks(("pay", {"amount": 1}), ("slow", {}), ("pay", {"amount": 2})), "Done."])
    graph = shop.govern(agent(model, [shop.pay, slow], checkpointer=InMemorySaver()), **PAUSING)
    state = invoke(graph, HELLO, THREAD, durability=durability)
    for left in (2, 1):
        assert len(state["__interrupt__"]) == len(shop.waiting()) == left
        shop.approve(1)
        state = invoke(graph, RESUME, THREAD, durability=durability)
    assert (sorted(map(str, shop.ran)), texts(state)) == (["1", "2", "slow"], ["paid", "late", "paid", "Done."])


def test_branches_of_a_fan_out_pause_apart_though_their_calls_share_ids(shop, invoke):
    class Orders(TypedDict):
        messages: Annotated[list, operator.add]

    def fan_out(_):
        return [Send("tools", {"messages": [asks(("look", {}), ("pay", {"amount": n}))]}) for n in range(3)]

    builder = StateGraph(Orders).add_node(ToolNode(shop.tools)).add_conditional_edges(START, fan_out)
    graph = shop.govern(builder.compile(checkpointer=InMemorySaver()), **PAUSING)
    assert len(invoke(graph, {"messages": []}, THREAD)["__interrupt__"]) == 3
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        invoke(graph, RESUME, THREAD)
    for left in (3, 2, 1):
        assert len(shop.waiting()) == left
        shop.approve(1)
        state = invoke(graph, None, THREAD)
    assert (sorted(map(str, shop.ran)), len(state["messages"])) == (["0", "1", "2", "look", "look", "look"], 6)


def test_the_value_that_resumes_an_approval_does_not_answer_a_tools_own_question(shop, invoke):
    @tool
    def confirm():
        """Ask."""
        return f"they said {interrupt('Sure?')}"

    model = Model(replies=[asks(("confirm", {}), ("pay", {"amount": 5}), ("look", {})), "Done."])
    graph = shop.govern(agent(model, [confirm, *shop.tools], checkpointer=InMemorySaver()), **PAUSING)
    assert [each.value["tool"] for each in invoke(graph, HELLO, THREAD)["__interrupt__"]] == ["pay"]
    shop.approve()
    assert [each.value for each in invoke(graph, RESUME, THREAD)["__interrupt__"]] == ["Sure?"]
    assert texts(invoke(graph, Command(resume="no"), THREAD))[:2] == ["they said no", "paid"]
    assert shop.ran == ["look", 5]


def test_after_update_state_the_call_is_asked_about_again_and_its_sibling_does_not_run_again(shop, invoke):
    graph = shop.govern(agent(Model(replies=BOTH), shop.tools, checkpointer=InMemorySaver()), **PAUSING)
    reply = invoke(graph, HELLO, THREAD)["messages"][-1]
    edited = asks(("look", {}), ("pay", {"amount": 500})).model_copy(update={"id": reply.id})
    graph.update_state(THREAD, {"messages": [edited]}, as_node="think")
    invoke(graph, None, THREAD)
    assert [request.args for request in shop.waiting()] == [{"amount": 500}]
    shop.approve()
    invoke(graph, None, THREAD)
    assert shop.ran == ["look", 500]


def test_a_rejected_call_never_runs_and_the_chat_goes_on(shop):
    graph = shop.govern(agent(Model(replies=BOTH), shop.tools, checkpointer=InMemorySaver()), **PAUSING)
    shop.governance.approvals.reject(graph.invoke(HELLO, THREAD)["__interrupt__"][0].value["approval_id"], by="li")
    with pytest.raises(OpenBoxError):
        graph.invoke(RESUME, THREAD)
    assert (graph.invoke(HELLO, THREAD)["messages"][-1].text, shop.ran) == ("Done.", ["look"])


async def test_a_reader_may_leave_at_the_interrupt(shop):
    graph = shop.govern(agent(Model(replies=BOTH), shop.tools, checkpointer=InMemorySaver()), **PAUSING)
    async with contextlib.aclosing(graph.astream(HELLO, THREAD)) as updates:
        async for update in updates:
            if "__interrupt__" in update:
                break
    shop.approve()
    await graph.ainvoke(RESUME, THREAD)
    assert shop.ran == ["look", 5]


def test_pausing_needs_a_checkpointer(shop):
    model = Model(replies=BOTH)
    with pytest.raises(OpenBoxConfigError, match=r"checkpointer= to compile\(\)"):
        shop.govern(agent(model, shop.tools), **PAUSING).invoke(HELLO)
    assert model.seen == []


@pytest.mark.parametrize("shape", ["direct", "subgraph that is not saved", "inside a run_scope"])
async def test_a_call_that_could_not_be_resumed_waits_and_says_so(shop, shape):
    unsaved = agent(Model(replies=BOTH), shop.tools, checkpointer=False)
    node = (lambda _: shop.pay.invoke({"amount": 5}) and None) if shape == "direct" else unsaved
    is_wrapped = shape == "inside a run_scope"
    node = agent(Model(replies=BOTH), shop.tools) if is_wrapped else node
    graph = shop.govern(single(node, checkpointer=InMemorySaver()), **PAUSING)

    async def run():
        async with shop.governance.run_scope() if is_wrapped else contextlib.nullcontext():
            return await graph.ainvoke(HELLO, THREAD)

    with pytest.warns(UserWarning, match='"pause" cannot apply to this call of pay'):
        running = asyncio.ensure_future(run())
        await pending(shop.governance)
        shop.approve()
        assert "__interrupt__" not in await running
    assert shop.ran.count(5) == 1


RESUMER = """
import json, pickle, sys
sys.modules["langchain"] = None  # the extra does not install it
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openbox_governance import Governance
from openbox_governance.runtimes.langgraph import govern
from tests.runtimes.langgraph.graphs import PAUSING, THREAD, Model, agent

def pay(amount: int):
    "Pay."
    return f"paid {amount} in another process"

def look():
    "Look."
    return "looked again"

saver = InMemorySaver()
for name, saved in pickle.load(sys.stdin.buffer).items():
    getattr(saver, name).update(saved)
with Governance(store=sys.argv[1], **PAUSING) as governance:
    graph = govern(agent(Model(replies=["Done."]), [pay, look], checkpointer=saver), governance)
    print(json.dumps([each.text for each in graph.invoke(Command(resume=True), THREAD)["messages"][2:]]))
"""


def test_another_process_resumes_the_run_without_the_langchain_package(shop):
    saver = InMemorySaver()
    shop.govern(agent(Model(replies=BOTH), shop.tools, checkpointer=saver), **PAUSING).invoke(HELLO, THREAD)
    shop.approve()
    shop.governance.close()
    saved = pickle.dumps(
        {"storage": {"1": dict(saver.storage["1"])}, "writes": dict(saver.writes), "blobs": dict(saver.blobs)}
    )
    command = [sys.executable, "-c", RESUMER, shop.folder / "store.db"]
    done = subprocess.run(command, input=saved, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[3])
    assert json.loads(done.stdout) == ['{"found": "all is well"}', "paid 5 in another process", "Done."]
