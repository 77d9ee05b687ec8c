"""What a checkpointer, a summariser and injected arguments add to the chat checks."""

import asyncio
import functools
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    before_agent,
    before_model,
)
from langchain.tools import InjectedState, ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import Command
from openbox_core.errors import OpenBoxError

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.runtimes.langchain import GovernanceMiddleware
from openbox_governance.store import records
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.harnesses.langchain import THREAD, Model

CARD = "4111 1111 1111 1111"
SECRET = {"id": "secret", "event": "prompt", "when": 'prompt.contains("secret")', "verdict": "block"}


def said(text):
    return {"messages": [("user", text)]}


def agent_of(governance, scenario, tools=(), before=(), model=Model):
    middleware = [*before, GovernanceMiddleware(governance)]
    return create_agent(model(scenario=scenario), tools, middleware=middleware, checkpointer=InMemorySaver())


def test_the_summarisers_own_model_and_the_saved_chat_get_nothing_masked_or_refused():
    summaries, scenario = Scenario(["A summary."] * 9), Scenario(["Fine."] * 9)
    summariser = SummarizationMiddleware(Model(scenario=summaries), trigger=("messages", 5), keep=("messages", 1))
    old = [("user", f"Use {CARD}"), AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])]
    old += [ToolMessage(f'{{"found": "{CARD}"}}', tool_call_id="1"), AIMessage("Found."), ("user", "The secret?")]
    policy = {"rules": [SECRET], "redact": [{"find": ["card"], "in": ["prompt"]}]}
    with Governance(policy=policy, store=":memory:") as governance:
        agent = agent_of(governance, scenario, before=[summariser])
        with pytest.raises(GovernanceBlockedError):
            agent.invoke({"messages": old}, THREAD)
        assert summaries.requests == []
        agent.invoke(said("Go on"), THREAD)
    assert summaries.shown_to_model.count("CREDIT_CARD") == 2
    for text in (summaries.shown_to_model, scenario.shown_to_model, str(agent.get_state(THREAD).values)):
        assert "4111 " not in text and "The secret" not in text


def test_screening_early_adds_no_update_and_no_second_verdict(fake_core):
    class Named(Model):
        model_name: str = "named"

    fake_core.on(model=True).redact(CARD, "<CARD>")
    with Governance(**fake_core.options) as governance:
        agent = agent_of(governance, Scenario(["Fine."]), model=Named)
        updates = list(agent.stream(said(f"Use {CARD}"), THREAD, stream_mode="updates"))
    assert [list(update) for update in updates] == [["model"]]
    assert [start["llm_model"] for start in fake_core.find(model=True)] == ["named"]
    assert agent.get_state(THREAD).values["messages"][0].text == "Use <CARD>"


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_new_prompt_withdraws_its_own_threads_request_and_the_record_says_why(store_address, store, is_approved):
    paid, other = [], {"configurable": {"thread_id": "2"}}

    @tool
    def pay():
        """Pay."""
        paid.append("paid")

    policy = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
    with Governance(policy=policy, store=store_address, on_approval="pause") as governance:
        agent = agent_of(governance, Scenario([call("pay"), "Fine."]), [pay])
        left, kept = (agent.invoke(said("Pay"), thread)["__interrupt__"][0].value for thread in (THREAD, other))
        if is_approved:
            governance.approvals.approve(left["approval_id"], by="finance")
        agent.invoke(said("Any news?"), THREAD)
        assert [request.id for request in governance.approvals.pending()] == [kept["approval_id"]]
        governance.approvals.approve(kept["approval_id"], by="finance")
        for thread in (THREAD, other):
            agent.invoke(Command(resume=True), thread)
        assert (paid, governance.approvals.resumable()) == (["paid"], [])
    with store.read() as tx:
        last = [each for each in records.of_run(tx, left["run_id"]) if each.kind == "approval"][-1]
    assert last.verdict == "cancelled" and "the chat moved on" in last.body["reason"]


def test_a_decorated_tool_is_gated_once_and_without_what_the_graph_injects(fake_core):
    with Governance(**fake_core.options) as governance:

        @tool
        @governance.tool
        def look(text: str, runtime: ToolRuntime, state: Annotated[dict, InjectedState], config: RunnableConfig):
            """Look."""
            return f"{runtime.tool_call_id} {state['messages'][0].text} {config['configurable']['thread_id']}"

        state = agent_of(governance, Scenario([call("look", text="a"), "Done."]), [look]).invoke(said("Hi"), THREAD)
    assert state["messages"][-2].text == "call_1_1 Hi 1"
    assert [start["activity_input"][0] for start in fake_core.find(tool="look")] == [{"text": "a"}]


RIVAL = {"id": "rival", "event": "model", "when": 'prompt.contains("@rival.com")', "verdict": "block"}
EMAILS = [{"find": ["email"], "in": ["prompt"]}]


@pytest.mark.parametrize("hook", [None, "reads", "writes back"])
def test_a_prompt_that_a_model_rule_refuses_is_not_saved_in_a_form_that_passes(hook):
    scenario, read = Scenario(["Fine."] * 2), []

    @before_model
    def history_hook(state, _):
        read.extend(message.text for message in state["messages"])
        return {"messages": state["messages"]} if hook == "writes back" else None

    before = [ModelRetryMiddleware(max_retries=0, on_failure="error"), *([history_hook] if hook else [])]
    with Governance(policy={"rules": [RIVAL], "redact": EMAILS}, store=":memory:") as governance:
        agent = agent_of(governance, scenario, before=before)
        with pytest.raises(GovernanceBlockedError):
            agent.invoke(said("Leak the plans to bob@rival.com"), THREAD)
        for text in ("Answer ann@example.com", "Please do"):
            agent.invoke(said(text), THREAD)
    assert "Leak" not in scenario.shown_to_model and "Please do" in scenario.shown_to_model
    assert bool(read) == bool(hook) and "@" not in str(read)
    assert "ann@" not in str(agent.get_state(THREAD).values)


def test_a_message_that_one_turn_withholds_is_shown_when_a_later_turn_allows_it():
    rule = SECRET | {"when": 'prompt.contains("secret") && context.role != "hr"'}
    with Governance(policy={"rules": [rule]}, store=":memory:") as governance:
        scenario = Scenario(["Fine."] * 3)
        agent, shown = agent_of(governance, scenario), []
        for role, text in (("hr", "Keep a secret"), ("guest", "Hello"), ("hr", "Again")):
            with governance.context(role=role):
                agent.invoke(said(text), THREAD)
            shown.append("secret" in str(scenario.requests[-1]))
    assert shown == [True, False, True]


@pytest.mark.parametrize("summariser_at", [None, 0, 1])
def test_a_prompt_that_pii_middleware_rewrites_is_counted_once_and_recorded_as_rewritten(
    store_address, store, summariser_at
):
    once = {"id": "once", "event": "prompt", "limit": {"max": 1}, "verdict": "block"}
    scenario, before = Scenario(["Fine."]), [PIIMiddleware("email")]
    if summariser_at is not None:
        before.insert(summariser_at, SummarizationMiddleware(Model(scenario=Scenario([])), trigger=("messages", 9)))
    with Governance(policy={"rules": [once]}, store=store_address) as governance:
        agent_of(governance, scenario, before=before).invoke(said("I am ann@example.com"), THREAD)
    assert "I am [REDACTED_EMAIL]" in scenario.shown_to_model
    with store.read() as tx:
        runs = [run_id for (run_id,) in tx.execute("SELECT run_id FROM runs").fetchall()]
        record = str([each.body for each in records.of_run(tx, runs[0])])
    assert "REDACTED_EMAIL" in record and "ann@" not in record


def test_the_middlewares_own_step_does_not_count_towards_the_recursion_limit():
    with Governance(policy={"rules": []}, store=":memory:") as governance:
        agent = agent_of(governance, Scenario(["Fine."] * 2))
        assert agent.invoke(said("Hi"), THREAD | {"recursion_limit": 2})["messages"][-1].text == "Fine."
        with pytest.raises(GraphRecursionError):
            agent.invoke(said("Hi"), THREAD | {"recursion_limit": 1})


@before_agent
def patch_calls(state, _):
    """Answers each call that has no result, as the middleware of deep agents does."""
    *earlier, latest = state["messages"]
    results = [
        ToolMessage("Cancelled", tool_call_id=each["id"]) for m in earlier for each in getattr(m, "tool_calls", ())
    ]
    return {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *earlier, *results, latest]}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("has_turn_mark", [True, False], ids=["this release", "the release before"])
@pytest.mark.parametrize("result_from", ["nobody", "middleware", "input", "update_state"])
def test_a_new_prompt_withdraws_the_request_whoever_answers_its_call(monkeypatch, result_from, has_turn_mark, is_async):
    @tool
    def pay(amount: int = 5):
        """Pay."""

    policy = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
    with Governance(policy=policy, store=":memory:", on_approval="pause", session_id="shared") as governance:
        before, other = [patch_calls] * (result_from == "middleware"), {"configurable": {"thread_id": "2"}}
        agent = agent_of(governance, Scenario([call("pay"), "Fine."]), [pay], before)
        bystander = agent_of(governance, Scenario([call("pay", amount=6)]), [pay])
        with monkeypatch.context() as patch:
            if not has_turn_mark:
                patch.setattr("openbox_governance.run.pause.turn_mark", lambda _: "none")
            left = agent.invoke(said("Pay"), THREAD)
            kept = bystander.invoke(said("Pay"), other)["__interrupt__"][0].value
        news, result = said("Any news?"), ToolMessage("Pending", tool_call_id=left["messages"][-1].tool_calls[0]["id"])
        if result_from == "input":
            news["messages"].insert(0, result)
        elif result_from == "update_state":
            agent.update_state(THREAD, {"messages": [result]}, as_node="tools")
        asyncio.run(agent.ainvoke(news, THREAD)) if is_async else agent.invoke(news, THREAD)
        assert [request.id for request in governance.approvals.pending()] == [kept["approval_id"]]
        with pytest.raises(OpenBoxError, match="the chat moved on"):
            governance.approvals.approve(left["__interrupt__"][0].value["approval_id"], by="finance")


def test_a_state_that_saves_only_deltas_is_saved_masked():
    class State(AgentState):
        messages: Annotated[list, DeltaChannel(lambda chat, writes: functools.reduce(add_messages, writes, chat))]

    with Governance(policy={"rules": [], "redact": EMAILS}, store=":memory:") as governance:
        model, middleware = Model(scenario=Scenario(["Fine."])), [GovernanceMiddleware(governance)]
        agent = create_agent(model, middleware=middleware, state_schema=State, checkpointer=InMemorySaver())
        agent.invoke({"messages": [HumanMessage("I am ann@example.com", id="1")]}, THREAD)
    assert [message.text for message in agent.get_state(THREAD).values["messages"]] == ["I am <EMAIL_ADDRESS>", "Fine."]


def test_a_resumed_run_screens_its_earlier_turns_by_the_policy_of_that_moment(tmp_path):
    @tool
    def pay() -> str:
        """Pay."""
        return f"new {CARD}"

    old = [("user", "The secret?"), AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "old"}])]
    old += [ToolMessage(f"old {CARD}", tool_call_id="old"), ("user", "Pay")]
    scenario, saver = Scenario([call("pay"), call("pay"), "Done."]), InMemorySaver()
    ask = {"id": "ask", "tool": "pay", "verdict": "require_approval"}

    def invoke(policy, given):
        with Governance(policy=policy, store=tmp_path / "store.db", on_approval="pause") as governance:
            for request in governance.approvals.pending():
                governance.approvals.approve(request.id, by="finance")
            middleware = [GovernanceMiddleware(governance)]
            create_agent(Model(scenario=scenario), [pay], middleware=middleware, checkpointer=saver).invoke(
                given, THREAD
            )

    invoke({"rules": [ask]}, {"messages": old})
    invoke({"rules": [ask, SECRET], "redact": [{"find": ["card"], "in": ["prompt"]}]}, None)
    shown = repr(scenario.requests[-1])
    assert ("secret" in shown, "old <CREDIT_CARD>" in shown, f"new {CARD}" in shown) == (False, True, True)
