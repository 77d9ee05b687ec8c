import asyncio
import contextlib
import os
import signal
import threading
import time
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware, wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt
from openbox_core.errors import GovernanceBlockedError, OpenBoxConfigError, OpenBoxError
from pydantic import AfterValidator, BaseModel

from openbox_governance.runtimes.langchain import GovernanceMiddleware
from openbox_governance.testing.conformance import Scenario
from openbox_governance.testing.script import call
from tests.runtimes.harnesses.langchain import THREAD, Model
from tests.runtimes.shop import Shop

CARD = "4111 1111 1111 1111"
HELLO = {"messages": [("user", "Hello")]}
ASKING = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


def masking(place):
    return {"redact": [{"find": ["card"], "in": [place]}]}


class AgentShop(Shop):
    def agent(self, steps, tools=None, before=(), after=(), settings=None, **options):
        @tool
        def pay(amount: int, currency: str = "EUR"):
            """Pay."""
            self.ran.append(amount)
            return "paid"

        self.open(**options)
        self.scenario = Scenario(steps)
        self.model = Model(scenario=self.scenario)
        saving = {"checkpointer": InMemorySaver()} if settings is None else settings
        middleware = [*before, GovernanceMiddleware(self.governance), *after]
        return create_agent(self.model, tools or [pay], middleware=middleware, **saving)

    def statuses(self, name):
        return [e["status"] for e in self.core.find(event="ActivityCompleted") if e["activity_type"] == name]


@pytest.fixture
def shop(tmp_path):
    with AgentShop.in_folder(tmp_path) as shop:
        yield shop


def test_the_gate_sees_what_the_tool_gets_and_validators_run_once(shop):
    @tool
    def pay(amount: Annotated[int, AfterValidator(lambda n: n * 100)], runtime: ToolRuntime, currency: str = "EUR"):
        """Pay."""
        shop.ran.append((amount, currency, runtime.tool_call_id))

    shop.agent([call("pay", amount="5", stray=1), "Done."], [pay]).invoke(HELLO, THREAD)
    assert shop.core.find(tool="pay")[0]["activity_input"][0] == {"amount": 500, "currency": "EUR"}
    assert (shop.ran, shop.endings()) == ([(500, "EUR", "call_1_1")], ["completed"])


@pytest.mark.parametrize("made", [call("pay", amount="lots"), call("unknown")])
def test_a_call_that_cannot_run_is_recorded_as_failed(shop, made):
    shop.agent([made, "Done."]).invoke(HELLO, THREAD)
    assert (shop.ran, shop.statuses(made.name)) == ([], ["failed"])


@pytest.mark.parametrize("target", [{"tool": "pay"}, {"model": True}])
def test_a_refusal_that_other_middleware_swallows_still_reaches_the_caller(shop, target):
    shop.core.on(**target).block()
    retrying = [kind(max_retries=1, initial_delay=0) for kind in (ToolRetryMiddleware, ModelRetryMiddleware)]
    with pytest.raises(GovernanceBlockedError):
        shop.agent([call("pay", amount=1), "Done."], before=retrying).invoke(HELLO, THREAD)
    assert (shop.ran, shop.endings()) == ([], ["failed"])


def test_an_error_outside_any_governed_call_closes_the_run(shop):
    with pytest.raises(GraphRecursionError):
        shop.agent([call("pay", amount=1)] * 5).invoke(HELLO, THREAD | {"recursion_limit": 3})
    assert shop.endings() == ["failed"]


def test_a_stream_that_is_left_closes_the_run(shop):
    stream = shop.agent([call("pay", amount=1), "Done."]).stream(HELLO, THREAD, stream_mode="updates")
    next(stream)
    stream.close()
    while not shop.core.find(event="WorkflowFailed"):
        time.sleep(0.01)
    assert (shop.ran, shop.endings()) == ([], ["cancelled"])


def test_ctrl_c_ends_calls_that_wait_in_threads(shop):
    agent = shop.agent([[call("pay", amount=1), call("pay", amount=2)], "Done."], policy=ASKING)

    def press():
        while len(shop.governance.approvals.pending()) < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.invoke(HELLO, THREAD)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (shop.ran, list(shop.governance.approvals.pending())) == ([], [])


async def test_no_stream_shows_a_reply_before_it_is_screened(shop):
    agent = shop.agent([f"It is {CARD}."], policy=masking("reply"), settings={})
    for read in (list(agent.stream(HELLO, stream_mode="messages")), [e async for e in agent.astream_events(HELLO)]):
        assert "It is <" in str(read)
        assert "4111 " not in str(read)


def test_structured_output_is_screened_in_every_copy(shop):
    class Answer(BaseModel):
        card: str

    settings = {"response_format": ToolStrategy(Answer)}
    state = shop.agent([call("Answer", card=CARD)], policy=masking("reply"), settings=settings).invoke(HELLO)
    assert CARD not in str(state)
    assert state["structured_response"].card.startswith("<")


def test_a_result_inside_a_command_is_screened(shop):
    @tool
    def look(runtime: ToolRuntime):
        """Look."""
        return Command(update={"messages": [ToolMessage(f"It is {CARD}", tool_call_id=runtime.tool_call_id)]})

    shop.agent([call("look"), "Done."], [look], policy=masking("tool_result")).invoke(HELLO, THREAD)
    assert "It is <" in shop.scenario.shown_to_model


def test_masking_leaves_the_callers_message_alone(shop):
    message = HumanMessage(
        [{"type": "text", "text": f"Use {CARD}"}, {"type": "image", "base64": "AA==", "mime_type": "image/png"}]
    )
    shop.agent(["Done."], policy=masking("prompt")).invoke({"messages": [message]}, THREAD)
    assert (shop.scenario.shown_to_model[:5], message.text) == ("Use <", f"Use {CARD}")


def test_no_resume_value_is_a_yes_and_parallel_calls_resume_as_one_run(shop):
    agent = shop.agent([[call("pay", amount=1), call("pay", amount=2)], "Done."], policy=ASKING, on_approval="pause")
    first = agent.invoke(HELLO, THREAD)["__interrupt__"]
    again = agent.invoke(Command(resume={each.id: True for each in first}), THREAD)["__interrupt__"]
    assert ({e.value["approval_id"] for e in again}, shop.ran) == ({e.value["approval_id"] for e in first}, [])
    shop.approve()
    assert agent.invoke(None, THREAD)["messages"][-1].text == "Done."
    assert sorted(shop.ran) == [1, 2]


def test_a_pause_holds_in_a_subgraph_and_when_the_reader_leaves(shop):
    agent = shop.agent([call("pay", amount=1), "Done."], policy=ASKING, on_approval="pause", settings={})
    graph = StateGraph(MessagesState).add_node("agent", agent).set_entry_point("agent").compile(InMemorySaver())
    stream = graph.stream(HELLO, THREAD, stream_mode="updates")
    next(update for update in stream if "__interrupt__" in update)
    stream.close()
    shop.approve()
    graph.invoke(Command(resume=True), THREAD)
    assert shop.ran == [1]


def test_another_agent_cannot_use_a_paused_runs_approval(shop):
    def agent(name):
        settings = {"checkpointer": saver, "name": name}
        return shop.agent([call("pay", amount=1), "Done."], policy=ASKING, on_approval="pause", settings=settings)

    saver = InMemorySaver()
    agent("support").invoke(HELLO, THREAD)
    shop.approve()
    shop.governance.close()
    with pytest.raises(OpenBoxError, match="paused by agent 'support'"):
        agent("sales").invoke(Command(resume=True), THREAD)
    assert (shop.ran, len(shop.governance.approvals.resumable())) == ([], 1)


def test_a_pause_without_a_checkpointer_is_a_clear_error(shop):
    with pytest.raises(OpenBoxConfigError, match="checkpointer="):
        shop.agent(["Done."], policy=ASKING, on_approval="pause", settings={}).invoke(HELLO)


@tool("pay")
def confirming():
    """Pay."""
    return interrupt("Sure?")


def test_anothers_interrupt_is_no_failure(shop):
    agent = shop.agent([call("pay"), "Done."], [confirming])
    agent.invoke(HELLO, THREAD)
    agent.invoke(Command(resume="yes"), THREAD)
    assert (shop.statuses("pay"), shop.endings()) == (["cancelled", "completed"], ["completed", "completed"])


def test_our_resume_value_does_not_answer_the_tools_own_question(shop):
    agent = shop.agent([call("pay"), "Done."], [confirming], policy=ASKING, on_approval="pause")
    agent.invoke(HELLO, THREAD)
    shop.approve()
    assert [each.value for each in agent.invoke(Command(resume=True), THREAD)["__interrupt__"]] == ["Sure?"]


def test_a_handover_to_the_parent_graph_is_no_failure(shop):
    @tool
    def leave():
        """Leave."""
        return Command(goto="other", graph=Command.PARENT)

    graph = StateGraph(MessagesState).add_node("agent", shop.agent([call("leave")], [leave], settings={}))
    graph.add_node("other", lambda _: {"messages": [("assistant", "Here.")]}).set_entry_point("agent")
    assert graph.compile().invoke(HELLO)["messages"][-1].text == "Here."
    assert (shop.statuses("leave"), shop.endings()) == (["completed"], ["completed"])


def test_refused_tools_are_hidden(shop):
    policy = {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]}
    look = confirming.model_copy(update={"name": "look"})
    shop.agent(["Done."], [confirming, look], policy=policy, hide_refused_tools=True).invoke(HELLO, THREAD)
    assert shop.model.offered == [["look"]]


@pytest.mark.parametrize(
    ("setup", "warning"),
    [
        ({"tools": [{"type": "web_search"}]}, "provider runs web_search"),
        ({"after": [ToolRetryMiddleware()]}, "List GovernanceMiddleware last"),
        ({"after": [ModelRetryMiddleware()]}, "List GovernanceMiddleware last"),
    ],
)
def test_what_is_out_of_reach_gets_a_warning(shop, setup, warning):
    with pytest.warns(UserWarning, match=warning):
        shop.agent([call("pay", amount=1), "Done."], **setup).invoke(HELLO, THREAD)


@pytest.mark.filterwarnings("error::UserWarning")
async def test_last_in_the_list_gets_no_warning(shop):
    before = [ToolRetryMiddleware(), ModelRetryMiddleware()]
    agent = shop.agent([call("pay", amount=1), "Done."], before=before, settings={})
    await asyncio.to_thread(agent.invoke, HELLO)
    await agent.ainvoke(HELLO)
    assert shop.ran == [1, 1]


def test_every_kind_of_tool_runs_and_keeps_its_state(shop):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, by: int):
            self.total += by

    counter, plain = Counter(), Tool("plain", shop.ran.append, "Plain.")
    shop.agent([call("count", by=2), call("plain", __arg1="x"), "Done."], [counter, plain]).invoke(HELLO, THREAD)
    assert (counter.total, shop.ran) == (2, ["x"])


def test_masked_arguments_that_the_schema_would_change_do_not_run(shop):
    @tool
    def pay(text: Annotated[str, AfterValidator(str.lower)]):
        """Pay."""
        shop.ran.append(text)

    shop.core.on(tool="pay").redact(CARD, "<CARD>")
    with pytest.raises(GovernanceBlockedError, match="schema"):
        shop.agent([call("pay", text=CARD), "Done."], [pay]).invoke(HELLO, THREAD)
    assert (shop.ran, shop.endings()) == ([], ["failed"])


def test_a_conversation_that_the_provider_keeps_gets_a_warning(shop):
    @wrap_model_call
    def chained(request, handler):
        return handler(request.override(model_settings={"previous_response_id": "1"}))

    with pytest.warns(UserWarning, match="provider keeps this conversation"):
        shop.agent(["Done."], before=[chained]).invoke(HELLO, THREAD)


def no_lee(to):
    assert "@" in to and "lee" not in to, f"{to} has opted out"
    return to


@pytest.mark.parametrize(("name", "mailed"), [("kim", ["kim@example.com"]), ("lee", [])])
def test_a_tools_schema_checks_the_restored_value_and_does_not_show_it(shop, name, mailed):
    @tool
    def mail(to: Annotated[str, AfterValidator(no_lee)]):
        """Mail."""
        shop.ran.append(to)
        return "sent"

    policy = {"redact": [{"find": ["email"], "in": ["prompt"], "restore": [{"tool": "mail"}]}]}
    agent = shop.agent(
        [call("mail", to="<EMAIL_ADDRESS_1>"), "Done."], [mail], policy=policy, on_tool_block="tell_model"
    )
    with contextlib.suppress(GovernanceBlockedError):
        agent.invoke({"messages": [("user", f"Mail {name}@example.com")]}, THREAD)
    assert shop.ran == mailed and "@example" not in shop.scenario.shown_to_model
