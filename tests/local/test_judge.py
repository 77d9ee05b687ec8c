"""What an agent decides by itself, and what it must leave to the server."""

import asyncio
import contextlib
import gc
import os
import re
import sqlite3
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import httpx
import pytest

from openbox_governance import Governance, GovernanceHaltError, OpenBoxConfigError
from openbox_governance.approvals import Approvals
from openbox_governance.runtimes import Paused
from openbox_governance.transport import journal
from openbox_governance.transport.connections import Connections
from tests.local.deciding import deciders, fetch_now, local_agent, rows, think, use
from tests.serving import until

pytestmark = pytest.mark.only_on("sqlite", "the agent decides alike whatever the server keeps its record in")

BIG = {"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "block"}
LEAK = {"id": "leak", "tool": "send", "after": "read", "verdict": "block"}
ASK = {"id": "ask", "tool": "refund", "verdict": "require_approval"}


@pytest.fixture
def sharing(serving):
    return lambda **policy: serving(policy, share_policy=True)


@contextlib.contextmanager
def silenced(served):
    """The server can record nothing meanwhile, so whatever asks it waits."""
    with served.store.write():
        yield


def test_a_run_with_conditions_a_budget_and_masks_goes_ahead_while_the_server_cannot_answer(sharing):
    masks = [{"find": ["email"], "in": ["prompt", "tool_args", "tool_result", "record"]}]
    served = sharing(rules=[BIG], budgets={"tokens": 100, "tool_calls": 5}, redact=masks)
    with local_agent(served, timeout_seconds=2) as agent, contextlib.ExitStack() as run:
        with silenced(served):
            run.enter_context(agent.run_scope("I am a@example.com", model="m"))
            assert think(agent, "I am a@example.com") == "I am <EMAIL_ADDRESS>"
            with agent.activity("pay", {"amount": 5, "to": "b@example.com"}) as call:
                call.result = "Paid c@example.com"
        assert (call.args["to"], call.result) == ("<EMAIL_ADDRESS>", "Paid <EMAIL_ADDRESS>")
        assert use(agent, "pay", amount=500) == "block big"
        assert use(agent, "pay", amount=6) == {"amount": 6}
    assert deciders(served) == [("pay", "agent"), ("pay", "server"), ("pay", "agent")]
    assert {who for _, who in deciders(served, "prompt", "model", "reply")} == {"agent"}
    assert "example.com" not in str(rows(served, "prompt", "model", "tool", "tool_result"))


def test_only_a_run_that_has_asked_the_server_waits_for_it_at_its_end(sharing, monkeypatch):
    served = sharing(rules=[BIG])
    with local_agent(served) as agent:
        with agent.run_scope() as run:
            use(agent, "pay", amount=500), use(agent, "look")
        assert not run.delivery.queued()
        monkeypatch.setattr(agent._kernel.outbox, "catch_up", lambda _: pytest.fail("it waited"))
        with silenced(served):
            assert use(agent, "alone") == {}
    assert len(rows(served, "run_ended")) == 2


def test_a_check_of_the_prompt_that_no_model_call_used_does_not_end_local_verdicts(sharing):
    served = sharing(budgets={"model_calls": 2})
    with local_agent(served) as agent, pytest.raises(GovernanceHaltError), agent.run_scope("Help."):
        think(agent), think(agent), think(agent)
    assert [who for _, who in deciders(served, "model")] == ["agent", "agent", "agent", "server"]


def test_a_limit_is_the_servers_only_for_the_calls_that_it_counts(sharing):
    cap = {"id": "cap", "tool": "pay", "when": "args.amount > 1", "limit": {"max": 1}, "verdict": "block"}
    served = sharing(rules=[cap])
    with local_agent(served) as one, local_agent(served) as other:
        assert [use(one, "pay", amount=1), use(one, "pay", amount=2)] == [{"amount": 1}, {"amount": 2}]
        assert use(other, "pay", amount=2) == "block cap"
    assert [who for _, who in deciders(served)] == ["agent", "server", "server"]


def test_after_is_local_in_a_run_and_the_servers_in_a_session(sharing):
    served = sharing(rules=[LEAK])
    with local_agent(served) as one, local_agent(served) as other:
        with one.run_scope():
            assert [use(one, tool) for tool in ("send", "read", "send")] == [{}, {}, "block leak"]
        with one.context(session_id="s"), one.run_scope():
            assert [use(one, tool) for tool in ("look", "send", "read")] == [{}] * 3
        with other.context(session_id="s"):
            assert use(other, "send") == "block leak"
    assert [who for _, who in deciders(served)] == ["agent", "agent", "server", "agent", *["server"] * 3]


def test_what_vouches_reaches_the_server_before_the_call_that_needs_it(sharing):
    rule = {"id": "known", "tool": "send", "when": "!vouched(args.to)", "verdict": "block"}
    served = sharing(rules=[rule], tools={"lookup": {"labels": ["trusted"]}})
    with local_agent(served) as agent:
        with agent.run_scope("Write to ann"):
            use(agent, "lookup", result="bob")
            assert [use(agent, "send", to=to) for to in ("ann", "bob", "eve")][1:] == [{"to": "bob"}, "block known"]
        with agent.context(session_id="s"), agent.run_scope("Write to ann"):
            use(agent, "lookup", result="bob")
    assert [who for _, who in deciders(served, "prompt")] == ["agent", "server"]
    assert [who for name, who in deciders(served, "tool_result") if name == "lookup"] == ["agent", "server"]


def test_a_first_prompt_and_a_replaced_check_are_the_servers_where_they_change_shared_state(sharing):
    asks = {"id": "ask", "event": "prompt", "when": "prompt == 'Odd.'", "verdict": "require_approval"}
    cap = {"id": "cap", "event": "model", "when": "model == 'dear'", "limit": {"max": 1}, "verdict": "block"}
    served = sharing(rules=[asks, cap])
    with local_agent(served) as agent, agent.run_scope("Help.", model="dear"):
        think(agent), think(agent), think(agent, "More.")
    assert [who for _, who in deciders(served, "model")] == ["server", "server", "agent", "server"]


def test_parallel_calls_and_sub_agents_stop_at_the_budget_exactly(sharing):
    cap = {"id": "cap", "tool": "pay", "limit": {"max": 1000}, "verdict": "block"}
    served = sharing(rules=[cap], budgets={"tool_calls": 12})
    ran = []

    def work(agent, number):
        with contextlib.suppress(GovernanceHaltError), agent.run_scope() if number % 2 else contextlib.nullcontext():
            for tool in ("look", "look", "pay" if number == 3 else "look", "look"):
                ran.append(use(agent, tool) == {})

    with local_agent(served) as agent, ThreadPoolExecutor(6) as pool:
        for _ in range(5):
            with contextlib.suppress(GovernanceHaltError), agent.run_scope():
                [done.result() for done in [pool.submit(copy_context().run, work, agent, n) for n in range(6)]]
    allowed = [row for row in rows(served, "tool") if row["verdict"] == "allow"]
    assert len(allowed) == 5 * 12 >= sum(ran)
    assert {who for _, who in deciders(served)} == {"agent", "server"}


async def test_the_last_call_of_a_budget_is_not_given_away_while_the_server_has_a_gate(sharing):
    served = sharing(
        rules=[{"id": "cap", "tool": "pay", "limit": {"max": 9}, "verdict": "block"}], budgets={"tool_calls": 1}
    )
    with local_agent(served) as agent, pytest.raises(GovernanceHaltError):
        async with agent.run_scope():
            with silenced(served):
                calls = [asyncio.ensure_future(agent.activity(tool).open()) for tool in ("pay", "look")]
                await asyncio.sleep(0)
                assert not any(call.done() for call in calls)
            await asyncio.gather(*calls, return_exceptions=True)
    assert sorted(row["verdict"] for row in rows(served, "tool")) == ["allow", "halt"]


def test_the_server_judges_a_gate_only_after_the_local_calls_of_its_runs_sub_agents(sharing):
    served = sharing(budgets={"tool_calls": 20})
    with local_agent(served) as agent, pytest.raises(GovernanceHaltError), agent.run_scope():
        for _ in range(20):
            with agent.run_scope(), agent.activity("look"):
                pass
        with agent.activity("one too many"):
            pass
    assert deciders(served) == [("look", "agent")] * 20 + [("one too many", "server")]


def approved(served, agent, tool):
    desk = threading.Thread(target=lambda: served.post(f"/api/v1/approvals/{served.waiting()['id']}/approve"))
    desk.start()
    outcome = use(agent, tool)
    desk.join()
    return outcome


def test_after_an_approval_only_what_reads_no_fact_of_the_run_is_local(sharing):
    served = sharing(rules=[ASK, LEAK | {"after": "refund"}])
    with local_agent(served) as agent, agent.run_scope():
        assert [approved(served, agent, "refund"), use(agent, "look"), use(agent, "send")] == [{}, {}, "block leak"]
    assert deciders(served) == [("refund", "server"), ("look", "agent"), ("send", "server")]


@pytest.mark.parametrize(("checkpoints", "later"), [("local", "agent"), ("server", "server")])
def test_a_resumed_run_is_not_taken_for_a_new_one(sharing, checkpoints, later):
    served = sharing(rules=[ASK, LEAK])
    with local_agent(served, on_approval="pause", checkpoints=checkpoints) as agent:
        with (scope := agent.run_scope(can_pause=True)) as run:
            use(agent, "read")
            with pytest.raises(Paused), agent.activity("refund", key="k"):
                pass
            scope.pause({})
        Approvals(served.store).approve(served.waiting()["id"], by="li")
        with agent.resume_scope(run.run_id, lambda _: None):
            assert [use(agent, tool) for tool in ("first", "second", "send")] == [{}, {}, "block leak"]
    assert deciders(served)[2:] == [("first", "server"), ("second", later), ("send", "server")]


def test_tokens_cost_and_seconds_are_counted_in_the_agent(sharing, jump):
    served = sharing(
        budgets={"tokens": 1000, "cost_usd": 1, "seconds": 60},
        prices={"dear": {"input": 1e5, "output": 0}, "m": {"input": 0, "output": 0}},
    )
    with local_agent(served) as agent:
        for spend, budget in (
            ({"tokens": 1001}, "tokens"),
            ({"model": "dear", "tokens": 12}, "cost_usd"),
            ({}, "seconds"),
        ):
            with pytest.raises(GovernanceHaltError), agent.run_scope() as run:
                assert use(agent, "look") == {}
                think(agent, **spend)
                if not spend:
                    until(lambda: not run.delivery.queued())
                    jump(61)
                assert use(agent, "look") == f"halt budgets.{budget}"
    assert [who for _, who in deciders(served)] == ["agent", "server"] * 3


def test_a_sub_agent_of_another_governance_spends_its_parents_budget(sharing):
    served = sharing(budgets={"tool_calls": 2})
    with local_agent(served) as outer, Governance(**served.options, instrument=False) as inner:
        with pytest.raises(GovernanceHaltError), outer.run_scope():
            with outer.activity("delegate"), inner.run_scope():
                assert use(inner, "look") == {}
            assert use(outer, "more") == "halt budgets.tool_calls"
        with inner.run_scope(), inner.activity("delegate"), pytest.raises(GovernanceHaltError), outer.run_scope():
            assert [use(outer, "look"), use(outer, "more")] == [{}, "halt budgets.tool_calls"]
    assert [who for _, who in deciders(served)] == ["agent", *["server"] * 5]


def test_a_sub_agent_that_outlives_its_parent_asks_the_server(sharing):
    served = sharing()
    with local_agent(served) as agent:
        with agent.run_scope():
            inside, child = copy_context(), agent.run_scope()
            inside.run(child.__enter__)
            inside.run(use, agent, "with it")
        inside.run(use, agent, "without it")
        inside.run(child.__exit__, None, None, None)
    assert deciders(served) == [("with it", "agent"), ("without it", "server")]


def test_a_call_that_went_ahead_unchecked_leaves_its_run_to_the_server(sharing):
    served = sharing(rules=[BIG])
    with (
        local_agent(served, on_api_error="fail_open", timeout_seconds=0.5) as agent,
        agent.run_scope() as run,
        contextlib.ExitStack() as paying,
    ):
        with silenced(served):
            paying.enter_context(agent.activity("pay", {"amount": 500}))
        until(lambda: not run.delivery.queued())
        use(agent, "look")
        until(lambda: not run.delivery.queued())
    assert deciders(served)[-1] == ("look", "server")


def test_a_verdict_that_the_server_marks_as_a_fallback_leaves_its_run_to_the_server(sharing, monkeypatch):
    served = sharing(rules=[{"id": "cap", "tool": "pay", "limit": {"max": 9}, "verdict": "block"}])
    send = Connections._send

    async def as_fallback(*args):
        reply = await send(*args)
        body = re.sub(rb'("fallback_used": ?)false', rb"\1true", await reply.aread())
        return httpx.Response(reply.status_code, content=body)

    with local_agent(served, on_api_error="fail_open") as agent, agent.run_scope():
        monkeypatch.setattr(Connections, "_send", as_fallback)
        use(agent, "before"), use(agent, "pay"), use(agent, "after")
    assert deciders(served) == [("before", "agent"), ("pay", "server"), ("after", "server")]


def test_a_call_that_the_application_reports_itself_counts(sharing):
    served = sharing(rules=[LEAK])
    with local_agent(served) as agent, agent.run_scope() as run:
        agent.telemetry({"event_type": "ActivityStarted", "activity_id": "a", "activity_type": "read"})
        until(lambda: not run.delivery.queued())
        assert use(agent, "send") == "block leak"


def test_work_inside_a_tool_is_decided_locally_too(sharing):
    served = sharing(rules=[{"id": "drop", "event": "db", "when": "db.operation == 'DROP'", "verdict": "block"}])
    with (
        local_agent(served, instrument=True) as agent,
        pytest.raises(Exception, match="drop"),
        agent.activity("query"),
        contextlib.closing(sqlite3.connect(":memory:")) as database,
    ):
        database.execute("CREATE TABLE t (a)")
        database.execute("DROP TABLE t")
    assert [who for _, who in deciders(served, "operation")] == ["agent", "server"]


def test_repeats_reuse_a_local_verdict_and_are_marked_like_it(sharing):
    served = sharing(
        fold_repeats=True, rules=[{"id": "drop", "event": "db", "when": "db.operation == 'DROP'", "verdict": "block"}]
    )
    with (
        local_agent(served, instrument=True) as agent,
        agent.activity("query"),
        contextlib.closing(sqlite3.connect(":memory:")) as database,
    ):
        for _ in range(300):
            database.execute("SELECT 1")
    recorded = deciders(served, "operation")
    assert len(recorded) < 150 and {who for _, who in recorded} == {"agent"}


def test_with_a_full_outbox_the_server_is_asked_and_the_call_counts_once(sharing, monkeypatch):
    served = sharing(budgets={"tool_calls": 2})
    with local_agent(served) as agent, pytest.raises(GovernanceHaltError), agent.run_scope():
        with monkeypatch.context() as patch:
            patch.setattr(journal, "MAX_ENTRIES", 0)
            use(agent, "first")
        assert [use(agent, "second"), use(agent, "third")] == [{}, "halt budgets.tool_calls"]
    assert deciders(served) == [("first", "server"), ("second", "agent"), ("third", "server")]


def test_nothing_of_a_run_is_kept_once_it_has_ended(sharing):
    with local_agent(sharing()) as agent:
        with agent.run_scope("Help.") as run, agent.activity("delegate"), agent.run_scope():
            mirror = weakref.ref(run.delivery._local)
        del run
        until(lambda: gc.collect() is not None and mirror() is None)
        assert not agent._kernel.judge.open_runs


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_decides_for_its_own_runs_and_fetches_for_itself(serve_command):
    served = serve_command(flags=["--share-policy"])
    with local_agent(served, policy_max_age_seconds=1) as agent, agent.run_scope():
        if (child := os.fork()) == 0:
            try:
                held = agent._kernel.judge.held
                inherited = held.latest
                with agent.run_scope():
                    until(lambda: held.latest is not inherited, 10)
                    use(agent, "child")
                agent.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        fetch_now(agent)
        use(agent, "parent")
    assert deciders(served) == [("child", "agent"), ("parent", "agent")]


def test_deciding_locally_needs_a_runs_start_and_end():
    with pytest.raises(OpenBoxConfigError, match="send_chain"):
        Governance(api_url="http://127.0.0.1:1", api_key="obx_test_k", decide="local", send_chain_end_event=False)
