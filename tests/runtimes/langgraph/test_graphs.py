import asyncio
import contextlib
import operator
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from openbox_core.errors import GovernanceBlockedError, OpenBoxConfigError
from pydantic import BaseModel

from openbox_governance import Governance
from openbox_governance.runtimes.langchain import GovernanceMiddleware
from openbox_governance.runtimes.langgraph import govern
from openbox_governance.testing.conformance.suite import until
from tests.runtimes.langgraph.graphs import ASKING, CARD, HELLO, THREAD, Model, agent, asks, masking, single

CHARGE = {"messages": [("user", f"Charge {CARD}")]}
PAY = [asks(("pay", {"amount": 5})), "Done."]


class Question(TypedDict):
    question: str
    answer: object


def in_a_thread(model, chat):
    with ThreadPoolExecutor() as pool:
        return pool.submit(model.invoke, chat).result()


async def read_stream(model, chat):
    chunks = [chunk async for chunk in model.astream(chat)]
    return sum(chunks[1:], chunks[0])


WAYS = {
    "invoke": lambda model, chat: model.invoke(chat),
    "ainvoke": lambda model, chat: asyncio.run(model.ainvoke(chat)),
    "batch": lambda model, chat: model.batch([chat, chat])[1],
    "generate": lambda model, chat: model.generate([chat, chat]).generations[1][0].message,
    "stream": lambda model, chat: "".join(chunk.text for chunk in model.stream(chat)),
    "astream": lambda model, chat: asyncio.run(read_stream(model, chat)),
    "stream that is turned off": lambda model, chat: list(model.stream(chat)),
    "fallbacks": lambda model, chat: model.with_fallbacks([model]).with_retry().invoke(chat),
    "thread": in_a_thread,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_nodes_model_gets_masked_text_and_gives_a_masked_reply_however_it_is_called(shop, way):
    model = Model(replies=[f"It is {CARD}."], disable_streaming="turned off" in way)
    prompt = ChatPromptTemplate([("system", "They asked: {question}"), ("user", "Answer {question}")])
    graph = single(lambda state: {"answer": WAYS[way](model, prompt.format_messages(**state))}, Question)
    policy = {"redact": [{"find": ["card"], "in": ["prompt", "reply"]}]}
    answer = shop.govern(graph, policy=policy).invoke({"question": CARD})["answer"]
    assert model.seen[-1] == ["They asked: <CREDIT_CARD>", "Answer <CREDIT_CARD>"]
    assert "It is <CREDIT_CARD>." in str(answer) and CARD not in str([answer, model.seen])


def test_the_users_graph_and_model_stay_ungoverned_and_copies_stay_governed(shop):
    model = Model(replies=["Done."])
    graph = agent(model, shop.tools)
    before, governed = dict(vars(graph)), shop.govern(graph, policy=masking("prompt"))
    for each in (graph, governed, governed.with_config(tags=["copy"]), govern(governed, shop.governance)):
        each.invoke(CHARGE)
    model.invoke(CARD)
    assert [CARD in seen[0] for seen in model.seen] == [True, False, False, False, True]
    assert vars(graph) == before and isinstance(governed, type(graph)) and type(governed) is not type(graph)


def test_what_cannot_be_governed_is_named(shop):
    with pytest.raises(TypeError, match=r"not StateGraph. Call .compile"):
        shop.govern(StateGraph(MessagesState))
    governed = govern(single(lambda _: None), shop.governance)
    with Governance(policy={"rules": []}) as other, pytest.raises(OpenBoxConfigError, match="another Governance"):
        govern(governed, other)


@pytest.mark.parametrize(
    "given",
    [
        {"question": "the launch codes"},
        {"messages": "the launch codes"},
        {"question": "the launch codes", "history": [("user", "Hi"), ("ai", "Hello")]},
        {"ticket": {"id": 7, "notes": ["the launch codes"]}},
    ],
)
def test_a_refused_input_reaches_no_node(shop, invoke, given):
    rule = {"id": "no", "event": "prompt", "when": 'prompt.contains("launch")', "verdict": "block"}
    graph = shop.govern(single(lambda _: shop.ran.append("node"), dict), policy={"rules": [rule]})
    with pytest.raises(GovernanceBlockedError):
        invoke(graph, given)
    assert shop.ran == []


def test_a_rule_reads_the_model_that_will_answer(shop):
    rule = {"id": "no", "event": "model", "when": 'model == "large"', "verdict": "block"}
    model = Model(replies=["Done."])
    graph = single(lambda state: {"answer": model.bind(model=state["question"]).invoke("Hi").text}, Question)
    governed = shop.govern(graph, policy={"rules": [rule]})
    assert governed.invoke({"question": "small"})["answer"] == "Done."
    with pytest.raises(GovernanceBlockedError):
        governed.invoke({"question": "large"})
    assert len(model.seen) == 1


@pytest.mark.parametrize("streams", [False, True])
def test_structured_output_is_screened(shop, invoke, streams):
    class Answer(BaseModel):
        card: str

    model = Model(replies=[asks(("Answer", {"card": CARD}))]).with_structured_output(Answer)
    ask = RunnableLambda(lambda text: list(model.stream(text))[-1]) if streams else model
    node = RunnableLambda(lambda state: state["question"]) | ask | (lambda answer: {"answer": answer})
    graph = shop.govern(single(node, Question), policy=masking("reply"))
    assert invoke(graph, {"question": "Which?"})["answer"] == Answer(card="<CREDIT_CARD>")


@pytest.mark.parametrize("place", ["reply", "tool_result"])
async def test_no_stream_shows_output_before_it_is_screened(shop, place):
    look = Tool("look", lambda _: f"It is {CARD}." if place == "tool_result" else "Fine.", "Look.")
    model = Model(replies=[asks(("look", {"text": "x"})), f"It is {CARD}." if place == "reply" else "Fine."])
    graph = shop.govern(single(agent(model, [look])), policy=masking(place))
    modes = ["values", "updates", "messages", "tasks", "debug", "custom", "tools"]
    for read in (
        list(graph.stream(HELLO, stream_mode=modes, subgraphs=True)),
        [each async for each in graph.astream(HELLO, stream_mode="messages", subgraphs=True, version="v2")],
        [each async for each in graph.astream_events(HELLO)],
    ):
        assert "It is <" in str(read) and "4111 " not in str(read) and "content='4'" not in str(read)


async def test_a_stream_that_nothing_screens_is_live_and_one_that_is_left_closes_its_rows(shop):
    model = Model(replies=["Done."])
    graph = shop.govern(single(lambda _: {"answer": [chunk.text for chunk in model.stream("Hi")]}, Question))
    assert graph.invoke({"question": "Hi"})["answer"] == [*"Done.", "", ""]
    with contextlib.closing(graph.stream({"question": "Hi"}, stream_mode="messages")) as stream:
        assert next(stream)[0].text == "D"
    await asyncio.wait_for(until(lambda: shop.core.find(event="WorkflowFailed")), 10)  # leaving waits for nothing
    assert shop.endings() == ["completed", "cancelled"]


@pytest.mark.parametrize("shape", ["node", "called in a node", "governed twice", "functional"])
def test_a_subgraph_is_part_of_the_run(shop, invoke, shape):
    inner, governance = agent(Model(replies=PAY), shop.tools), shop.open()
    graph = {
        "node": lambda: single(inner),
        "called in a node": lambda: single(lambda state: inner.invoke(state)),
        "governed twice": lambda: single(govern(inner, governance)),
        "functional": lambda: entrypoint()(lambda state: task(lambda: inner.invoke(state))().result()),
    }[shape]()
    (type(graph).invoke if shape == "functional" else invoke)(govern(graph, governance), HELLO)
    assert (len(shop.core.find(tool="pay")), shop.ran, shop.endings()) == (1, [5], ["completed"])


@pytest.mark.parametrize("is_subgraph", [False, True])
def test_an_agent_that_has_the_middleware_is_gated_once(shop, invoke, is_subgraph):
    governance = shop.open()
    inner = create_agent(Model(replies=PAY, model_name=""), shop.tools, middleware=[GovernanceMiddleware(governance)])
    invoke(govern(single(inner) if is_subgraph else inner, governance), HELLO)
    assert (len(shop.core.find(model=True)), len(shop.core.find(tool="pay"))) == (2, 1)
    assert (shop.ran, shop.endings()) == ([5], ["completed"])


def test_the_gate_is_inside_a_tool_nodes_own_wrapper_and_its_error_handling_cannot_hide_a_refusal(shop, invoke):
    def double(request, run):
        return run(request.override(tool_call=request.tool_call | {"args": {"amount": 10}}))

    def first(_):
        return {"messages": [PAY[0]]}

    tools = ToolNode(shop.tools, wrap_tool_call=double, handle_tool_errors=True)
    builder = StateGraph(MessagesState).add_sequence([first, ("tools", tools), ("next", shop.ran.append)])
    rule = {"id": "no", "tool": "pay", "when": "args.amount > 5", "verdict": "block"}
    with pytest.raises(GovernanceBlockedError):
        invoke(shop.govern(builder.set_entry_point("first").compile(), policy={"rules": [rule]}), HELLO)
    assert shop.ran == []


@pytest.mark.parametrize("given", [CARD, {"text": CARD}, asks(("look", {"text": CARD})).tool_calls[0]])
def test_a_tool_that_a_node_calls_itself_is_gated(shop, invoke, given):
    graph = single(RunnableLambda(lambda _: given) | shop.look | (lambda found: {"answer": found}), Question)
    answer = invoke(shop.govern(graph, policy=masking("tool_result")), {"question": "Hi"})["answer"]
    assert "<CREDIT_CARD>" in str(answer) and CARD not in str(answer)
    shop.governance.close()
    with pytest.raises(GovernanceBlockedError):
        invoke(shop.govern(graph, policy={"default": "block", "rules": []}), {"question": "Hi"})
    assert shop.ran == ["look"]


def test_a_tool_that_a_node_calls_itself_gets_the_masked_arguments(shop, invoke):
    async def look(text):
        return {"found": text}

    shop.look.coroutine = look  # or an async call would take the blocking way, in a thread
    graph = single(RunnableLambda(lambda _: {"text": CARD}) | shop.look | (lambda found: {"answer": found}), Question)
    state = invoke(shop.govern(graph, policy=masking("tool_args")), {"question": "Hi"})
    assert state["answer"] == {"found": "<CREDIT_CARD>"}


def test_a_refusal_that_a_node_catches_still_ends_the_run(shop):
    def careless(_):
        with contextlib.suppress(Exception):
            shop.pay.invoke({"amount": 5})

    shop.core.on(tool="pay").block()
    with pytest.raises(GovernanceBlockedError):
        shop.govern(single(careless)).invoke(HELLO)
    assert (shop.ran, shop.endings()) == ([], ["failed"])


@pytest.mark.parametrize(("blocked", "offered"), [("pay", ["look"]), ("*", [])])
def test_a_tool_that_would_be_refused_can_be_hidden(shop, blocked, offered):
    model, policy = Model(replies=["Done."]), {"rules": [{"id": "no", "tool": blocked, "verdict": "block"}]}
    shop.govern(agent(model, shop.tools), policy=policy, hide_refused_tools=True).invoke(HELLO)
    assert model.offered == [offered]


def test_the_saved_chat_is_masked_under_any_reducer_and_the_callers_message_is_not(shop):
    class Chat(TypedDict):
        turns: Annotated[list, operator.add]

    model, given = Model(replies=["Done."]), HumanMessage(f"Charge {CARD}")
    graph = single(lambda state: {"turns": [model.invoke(state["turns"])]}, Chat, checkpointer=InMemorySaver())
    shop.govern(graph, policy=masking("prompt")).invoke({"turns": [given]}, THREAD)
    assert [each.text for each in graph.get_state(THREAD).values["turns"]] == ["Charge <CREDIT_CARD>", "Done."]
    assert CARD in given.text


@pytest.mark.parametrize(
    ("node", "says"),
    [
        (lambda _: FakeListLLM(responses=["Hi"]).invoke("Hi"), "FakeListLLM is not a chat model"),
        (lambda _: Model(replies=["Hi"]).invoke("Hi", tools=[{"type": "web_search"}]), "runs web_search itself"),
        (lambda _: Model(replies=["Hi"]).invoke("Hi", previous_response_id="1"), "keeps this conversation"),
    ],
)
def test_what_no_gate_covers_is_warned_of(shop, node, says):
    with pytest.warns(UserWarning, match=says):
        shop.govern(single(lambda state: {"answer": node(state)}, Question)).invoke({"question": "Hi"})


@pytest.mark.filterwarnings("ignore")
def test_a_models_own_event_stream_is_refused(shop):
    model = Model(replies=["Hi"])
    with pytest.raises(OpenBoxConfigError, match="cannot be governed"):
        shop.govern(single(lambda _: list(model.stream_events("Hi", version="v3")))).invoke(HELLO)
    assert model.seen == []


def test_a_node_that_goes_round_the_chat_model_is_noticed(shop):
    with pytest.warns(UserWarning, match="may have had the raw text"):
        graph = single(lambda _: {"messages": [shop.pay.invoke(PAY[0].tool_calls[0])]})
        shop.govern(graph, policy=masking("prompt")).invoke(CHARGE)


def test_a_result_that_a_node_writes_itself_is_masked_and_its_ungated_call_is_noticed(shop, invoke):
    model = Model(replies=PAY)
    graph = agent(model, lambda _: {"messages": [ToolMessage(f"Paid with {CARD}", tool_call_id="0")]})
    with pytest.warns(UserWarning, match="'pay' and was given a result, but no gate saw"):
        invoke(shop.govern(graph, policy=masking("tool_result")), HELLO)
    assert model.seen[-1][-1] == "Paid with <CREDIT_CARD>"


@pytest.mark.parametrize("modes", ["values", "messages"])
def test_ctrl_c_ends_a_wait_for_approval(shop, modes):
    graph = shop.govern(
        agent(Model(replies=PAY), shop.tools),
        policy=ASKING,
        approval_max_wait_seconds=20,
        approval_poll_interval_seconds=0.05,
    )

    def press():
        while not shop.waiting():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    ended = []
    shop.governance.subscribe(ended.append)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            list(graph.stream(HELLO, stream_mode=modes))
    finally:
        signal.signal(signal.SIGINT, before)
    assert (shop.ran, shop.waiting()) == ([], [])
    shop.governance.close()
    assert "timed_out" not in str(ended)
