import asyncio
import time

import pytest
from agent_rt import AgentLoop

from openbox_governance import Governance, GovernanceHaltError, OpenBoxAgentRTGovernance
from openbox_governance.testing import ScriptedModel, call
from tests.agents import AGENT, Tools, loop_of, user

PRICES = {"script*": {"input": 100_000, "output": 100_000}}


# The scripted model's first call uses 9 tokens, at 0.1 each: that reaches the budget, and the second passes it.
@pytest.mark.parametrize(
    ("budget", "most", "tools_run", "model_calls"),
    [("tool_calls", 2, 2, 3), ("model_calls", 2, 2, 2), ("tokens", 9, 1, 2), ("cost_usd", 0.9, 1, 2)],
)
async def test_passing_a_budget_halts_that_run_alone(store_address, budget, most, tools_run, model_calls):
    policy = {"budgets": {budget: most}, "prices": PRICES}
    async with OpenBoxAgentRTGovernance(policy=policy, store=store_address) as governance:
        for _ in range(2):
            tools = Tools("look")
            loop = loop_of([call("look")] * 5 + ["Bye"], tools)
            with pytest.raises(GovernanceHaltError) as halted:
                await governance.govern_loop(loop).run(AGENT, user())
            assert halted.value.rule_id == f"budgets.{budget}"
            assert (len(tools.ran), len(loop.provider.requests)) == (tools_run, model_calls)


async def test_a_cost_budget_halts_when_a_call_has_no_price(store_address):
    tools = Tools("look")
    async with OpenBoxAgentRTGovernance(policy={"budgets": {"cost_usd": 5}}, store=store_address) as governance:
        with pytest.raises(GovernanceHaltError, match='Add the model to "prices"'):
            await governance.govern_loop(loop_of([call("look"), "Bye"], tools)).run(AGENT, user())
    assert tools.ran == []


async def test_a_sub_agent_spends_its_parents_tokens(store_address):
    async with OpenBoxAgentRTGovernance(policy={"budgets": {"tokens": 50}}, store=store_address) as governance:
        child = governance.govern_loop(loop_of(["word " * 100]))

        async def delegate(_):
            await child.run(AGENT, user())
            return "done"

        parent = loop_of([call("delegate"), "Bye"], Tools(delegate=delegate))
        with pytest.raises(GovernanceHaltError, match="tokens"):
            await governance.govern_loop(parent).run(AGENT, user())
    assert len(parent.provider.requests) == 1


@pytest.mark.parametrize(("budget", "reached"), [("depth", [0, 1, 2]), ("tool_calls", [0, 1])])
def test_sub_agents_cannot_nest_past_a_budget(store_address, budget, reached):
    def descend(depth):
        with governance.run_scope(), governance.activity("delegate"):
            depths.append(depth)
            descend(depth + 1)

    depths = []
    governance = Governance(policy={"budgets": {budget: 2}}, store=store_address)
    with governance, pytest.raises(GovernanceHaltError, match=budget):
        descend(0)
    assert depths == reached


def test_a_run_that_is_out_of_time_starts_nothing_more(store_address):
    governance = Governance(policy={"budgets": {"seconds": 0.2}}, store=store_address)
    with governance, pytest.raises(GovernanceHaltError, match="seconds"), governance.run_scope():
        time.sleep(0.25)
        with governance.activity("pay"):
            pytest.fail("the tool ran")


async def test_a_stream_still_flows_under_a_token_budget(store_address):
    class InStep(ScriptedModel):
        async def stream(self, request):
            async for event in super().stream(request):
                yield event
                await heard.wait()

    async def hear(event):
        if event.type == "text_delta":
            chunks.append(event.text)
            heard.set()

    heard, chunks = asyncio.Event(), []
    governance = OpenBoxAgentRTGovernance(policy={"budgets": {"tokens": 500}}, store=store_address)
    async with governance, asyncio.timeout(10):
        await governance.govern_loop(AgentLoop(InStep(["A long reply."]))).run_streaming(AGENT, user(), hear)
    assert chunks == ["A lo", "ng r", "eply", "."]


async def test_a_token_budget_stands_in_for_a_cost_that_is_unknown_and_says_so(store_address):
    tools = Tools("look")
    policy = {"budgets": {"cost_usd": 1, "tokens": 50_000}}
    async with OpenBoxAgentRTGovernance(policy=policy, store=store_address) as governance:
        with pytest.warns(UserWarning, match="Only the token budget"):
            await governance.govern_loop(loop_of([call("look"), "Done."], tools)).run(AGENT, user())
    assert tools.ran == ["look"]
