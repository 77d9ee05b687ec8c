"""Our side of each comparison. For each line read, it does one batch and prints the seconds."""

import asyncio
import os
import sys
import time

from agent_rt import (
    AgentConfig,
    AgentLoop,
    AgentRunLimits,
    ContentPart,
    ModelMessage,
    ModelResponse,
    ModelSettings,
    ToolCall,
    ToolDefinition,
    ToolRegistry,
)

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.policy import Action, load_policy
from openbox_governance.store import open_store, records, runs

CALLS = 200
AGENT = AgentConfig("Bench", "Look things up.", ModelSettings(model="scripted"))
PROMPT = [ModelMessage("user", (ContentPart("text", text="Look up the orders of someone@example.com."),))]


class Model:
    """It does not read the history, so that a long run's time is the loop's and ours."""

    name = "scripted"

    def __init__(self, turns):
        self.turns = turns

    async def complete(self, request):
        turn = len(request.messages) // 2
        if turn == self.turns:
            return ModelResponse(ModelMessage("assistant", (ContentPart("text", text="Done."),)))
        return ModelResponse(ModelMessage("assistant", (), (ToolCall(f"call_{turn}", "lookup", {"n": turn}),)))


async def added_to_runs(governance, turns, result):
    async def lookup(arguments, token):
        return result(arguments["n"])

    async def timed(loop):
        began = time.perf_counter()
        ran = await loop.run(AGENT, PROMPT, limits=AgentRunLimits(max_turns=turns, max_tool_calls=turns))
        if (ran.termination_reason, ran.turns, ran.tool_calls) != ("completed", turns, turns - 1):
            raise SystemExit("The run did not do the work that is being measured.")
        return time.perf_counter() - began

    tools = ToolRegistry()
    tools.register(ToolDefinition("lookup", "Look up a thing.", {"type": "object"}), handler=lookup)
    plain = AgentLoop(Model(turns), tool_registry=tools)
    governed = governance.govern_loop(plain)
    for _ in sys.stdin:
        yield await timed(governed) - await timed(plain)


async def run(url):
    async with OpenBoxAgentRTGovernance(api_url=url, api_key="obx_test_key") as governance:
        async for seconds in added_to_runs(governance, 10, int):
            print(seconds, flush=True)


async def turn(turns):
    policy = {"redact": [{"find": ["email", "card"], "in": ["prompt", "tool_result"]}]}
    async with OpenBoxAgentRTGovernance(policy=policy, store="store.db") as governance:
        async for seconds in added_to_runs(governance, int(turns), "Order of customer{}@example.com".format):
            print(seconds / int(turns), flush=True)


def rules_about(tools):
    when = 'args.amount > {} && args.currency == "EUR"'.format
    return [{"id": f"r{n}", "tool": tool, "when": when(1000 + n), "verdict": "block"} for n, tool in enumerate(tools)]


def batches(work, calls):
    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(calls):
            work()
        print((time.perf_counter() - began) / calls, flush=True)


async def call(rules):
    policy = {"rules": rules_about(["pay"] * int(rules))}
    with OpenBoxAgentRTGovernance(policy=policy, store="store.db") as governance:
        pay = governance.tool(lambda amount, currency: "paid", name="pay")
        try:
            pay(amount=10**6, currency="EUR")
            raise SystemExit("The rules do not bite, so this would measure nothing.")
        except GovernanceBlockedError:
            pass
        with governance.run_scope():
            batches(lambda: pay(amount=5, currency="EUR"), CALLS)


async def store(_):
    """What a call cannot do without: read its run, count itself, chain its two records, and commit once."""
    with OpenBoxAgentRTGovernance(policy={}, store="store.db") as governance, governance.run_scope() as scope:
        governance.tool(lambda amount, currency: "paid", name="pay")(amount=5, currency="EUR")
        with open_store("store.db") as opened:
            with opened.read() as tx:
                start, end = records.of_run(tx, scope.run_id)[-2:]

            def write():
                activity_id = os.urandom(18).hex()
                with opened.write() as tx:
                    run = runs.find_locked(tx, scope.run_id)
                    runs.change(tx, run, tool_calls=run.tool_calls + 1)
                    for word, like in (("start", start), ("end", end)):
                        entry = records.Entry(
                            run.run_id, f"{word} {activity_id}", like.kind, "pay", "allow", None, like.body
                        )
                        records.append(tx, run.lane, entry)

            batches(write, CALLS)


async def decide(others):
    policy = load_policy({"rules": rules_about(["pay", *(f"other_{n}" for n in range(int(others)))])})
    action = Action("tool", "pay", {"tool": "pay", "args": {"amount": 5, "currency": "EUR"}})
    batches(lambda: policy.decide(action), 10 * CALLS)


asyncio.run({"run": run, "turn": turn, "call": call, "store": store, "decide": decide}[sys.argv[1]](sys.argv[2]))
