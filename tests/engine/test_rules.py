import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError, OpenBoxAgentRTGovernance
from openbox_governance.store import open_store, records
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.waiting import pending

LEAK = {
    "tools": {"lookup_*": {"labels": ["private"]}},
    "rules": [
        {"id": "no-leak", "tool": "send", "after": "private", "verdict": "block"},
        {"id": "never", "tool": "lookup_staff", "verdict": "block"},
        {"id": "ask", "tool": "lookup_card", "verdict": "require_approval"},
    ],
}


def refuser(governance, name, **args):
    """The rule that refuses this call, or None if it ran."""
    try:
        with governance.activity(name, args):
            return None
    except GovernanceBlockedError as refusal:
        return refusal.rule_id


@pytest.mark.parametrize(
    ("event", "when", "ran"),
    [
        ("prompt", 'prompt == "Hello"', []),
        ("model", 'model == "scripted" && prompt == "Hello"', []),
        ("tool", 'tool == "look" && args.n == 1 && prompt == "Hello" && run.model_calls == 1', []),
        ("tool_result", 'tool == "look" && args.n == 1 && result.contains("done")', ["look"]),
        ("reply", 'reply == "Bye" && model == "scripted" && run.tool_calls == 1 && prompt == "Hello"', ["look"]),
    ],
)
async def test_each_event_of_a_loop_is_judged_with_its_values(store_address, event, when, ran):
    when = f'{when} && agent != "" && context.role == "guest"'
    policy = {"rules": [{"id": "a", "event": event, "when": when, "verdict": "block", "reason": "Matched."}]}
    tools = Tools("look")
    async with OpenBoxAgentRTGovernance(policy=policy, store=store_address) as governance:
        loop = governance.govern_loop(loop_of([call("look", n=1), "Bye"], tools))
        with governance.context(role="guest"), pytest.raises(GovernanceBlockedError) as refused:
            await loop.run(AGENT, user())
        assert (refused.value.reason, tools.ran) == ("Matched.", ran)
        with governance.context(role="staff"):
            await loop.run(AGENT, user())
    assert tools.ran == [*ran, "look"]


@pytest.mark.parametrize(
    ("event", "when"),
    [
        ("http", 'http.host == "127.0.0.1" && http.method == "GET"'),
        ("db", 'db.operation == "SELECT"'),
        ("file", 'file.path.endsWith("note.txt")'),
        ("process", '"-V" in process.args'),
    ],
)
def test_a_rule_on_work_inside_a_tool_covers_only_the_tool_that_it_names(store_address, web, event, when):
    def query():
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT 1")

    work = {
        "http": lambda: httpx.get(web.url, trust_env=False),
        "db": query,
        "file": lambda: Path("note.txt").write_text("x"),
        "process": lambda: subprocess.run([sys.executable, "-V"], check=True),
    }[event]
    rule = {"id": "a", "event": event, "tool": "risky", "when": f'{when} && tool == "b"', "verdict": "block"}
    policy = {"tools": {"b": {"labels": "risky"}}, "rules": [rule]}
    with Governance(policy=policy, store=store_address) as governance:
        with governance.activity("a"):
            work()
        with pytest.raises(GovernanceBlockedError, match="blocks this"), governance.activity("b"):
            work()


async def test_a_tool_that_the_agent_lacks_gets_a_warning(store_address):
    async with OpenBoxAgentRTGovernance(policy=LEAK, store=store_address) as governance:
        with pytest.warns(UserWarning, match='names "send".*Did you mean "sends"'):
            governance.govern_loop(loop_of(["Bye"], Tools("sends", "lookup_staff", "lookup_card")))


@pytest.mark.parametrize("amount", [{}, {"amount": None}, {"amount": float("nan")}, {"amount": "5000"}])
def test_an_amount_that_cannot_be_compared_names_the_rule_and_the_cause(store_address, amount):
    policy = {"rules": [{"id": "big", "when": "args.amount > 100", "verdict": "require_approval"}]}
    refused = pytest.raises(GovernanceBlockedError, match=r'"big" cannot be evaluated.*args\.amount is')
    with Governance(policy=policy, store=store_address) as governance, refused, governance.activity("pay", amount):
        pytest.fail("the tool ran")


def test_after_reaches_parents_and_sub_agents_but_no_other_run(store_address):
    def delegate(tool):
        with governance.activity("delegate"), governance.run_scope(), governance.activity(tool):
            ran.append(tool)

    ran = []
    with Governance(policy=LEAK, store=store_address) as governance:
        with pytest.raises(GovernanceBlockedError, match="no-leak"), governance.run_scope():
            for tool in ("send", "lookup_order", "send"):
                delegate(tool)
        assert refuser(governance, "send") is None
    assert ran == ["send", "lookup_order"]


def test_after_follows_a_session_across_restarts_and_never_counts_a_refused_call(store_address):
    def step(session, tool):
        with Governance(policy=LEAK, store=store_address) as governance, governance.context(session_id=session):
            return refuser(governance, tool)

    assert [step("a", tool) for tool in ("lookup_staff", "send", "lookup_order")] == ["never", None, None]
    assert [step(session, "send") for session in "ab"] == ["no-leak", None]


async def test_after_counts_a_call_only_once_it_is_approved(store_address):
    async def use(name):
        async with governance.activity(name):
            pass

    async with Governance(policy=LEAK, store=store_address, session_id="chat") as governance, asyncio.timeout(20):
        waiting = asyncio.ensure_future(use("lookup_card"))
        (request,) = await pending(governance)
        await use("send")
        governance.approvals.approve(request.id, by="finance")
        await waiting
        with pytest.raises(GovernanceBlockedError, match="no-leak"):
            await use("send")


@pytest.mark.parametrize("context", [{}, {"role": None}, {"role": " "}, {"role": []}])
def test_a_run_without_its_context_is_refused(store_address, context):
    with Governance(policy={"require_context": ["role"]}, store=store_address) as governance:
        with governance.context(**context):
            assert refuser(governance, "pay") == "require_context"
            with pytest.raises(GovernanceBlockedError, match="role"), governance.run_scope(prompt="Hello"):
                pytest.fail("the run began")
        with governance.context(role=0):
            assert refuser(governance, "pay") is None


@pytest.mark.parametrize(
    ("policy", "rule_id"),
    [
        ({"rules": [{"id": "a", "verdict": "halt", "mode": "shadow"}]}, "a"),
        ({"mode": "shadow", "rules": [{"id": "a", "when": "args.absent", "verdict": "allow"}]}, "a"),
        ({"mode": "shadow", "default": "block"}, "default"),
        ({"mode": "shadow", "budgets": {"tool_calls": 0}}, "budgets.tool_calls"),
        ({"mode": "shadow", "require_context": "role"}, "require_context"),
    ],
)
def test_shadow_mode_refuses_nothing_and_records_what_it_would_have_done(store_address, policy, rule_id):
    with Governance(policy=policy, store=store_address) as governance:
        assert refuser(governance, "pay") is None
    with closing(open_store(store_address, create=False)) as store, store.write() as tx:
        [row] = tx.execute(f"SELECT {records.COLUMNS} FROM records WHERE kind = 'tool'").fetchall()
    assert records.record_of(row).body["shadow"]["rule_id"] == rule_id


def test_a_lone_call_whose_run_is_refused_is_still_named_and_recorded(store_address):
    with Governance(policy={"require_context": ["role"]}, store=store_address) as governance:
        refused = pytest.raises(GovernanceBlockedError, match=r"^pay was blocked")
        with refused, governance.activity("pay"):
            pytest.fail("the call ran")
    with open_store(store_address) as store, store.read() as tx:
        assert tx.execute("SELECT name, verdict FROM records WHERE kind = 'tool'").fetchall() == [("pay", "block")]


def test_a_run_with_no_prompt_is_refused_as_it_opens(store_address):
    with Governance(policy={"require_context": ["role"], "budgets": {"depth": 0}}, store=store_address) as governance:
        with pytest.raises(GovernanceBlockedError, match="role"), governance.run_scope():
            pytest.fail("the run began")
        halted = pytest.raises(GovernanceHaltError, match="depth")
        with halted, governance.context(role=0), governance.run_scope(), governance.run_scope():
            pytest.fail("the sub-agent began")
