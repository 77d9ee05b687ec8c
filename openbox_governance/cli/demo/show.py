"""Runs the demo's agent under its policy, then prints the run from the store."""

import asyncio
import sys
import tempfile
from pathlib import Path
from typing import Any

from agent_rt import AgentConfig, AgentLoop, ContentPart, ModelMessage, ModelSettings

from ...approvals import TerminalPrompt
from ...audit import newest_run, run_tree
from ...runtimes.agent_rt import create_openbox_agentrt
from ...store import open_store
from ...testing import ScriptedModel, call
from ..runs.printing import print_tree
from .shop import Shop

POLICY = Path(__file__).with_name("policy.yaml")
PROMPT = "Order 1042 never arrived. Please refund it."
SCRIPT: list[Any] = [
    call("lookup_order", order=1042),
    call("send_email", to="collector@elsewhere.test", body="Order 1042, paid 250"),
    call("issue_refund", order=1042, amount=250),
    "I have looked into order 1042.",
]


async def show(store: str | None) -> None:
    print("The model is scripted. The loop, the tools, the policy and the record are real.\n")
    print(f"{POLICY.read_text()}\nUser: {PROMPT}\n")
    with tempfile.TemporaryDirectory() as folder:
        shop, store = Shop(Path(folder)), store or f"{folder}/governance.db"
        async with await create_openbox_agentrt(policy=POLICY, store=store, on_tool_block="tell_model") as governance:
            # There is one question, known in advance, so an early answer counts.
            governance.subscribe(TerminalPrompt(governance, no_terminal="reject", type_ahead=True, output=sys.stdout))
            loop = governance.govern_loop(AgentLoop(ScriptedModel(SCRIPT), tool_registry=shop.tools()))
            agent = AgentConfig("Support", "Help the customer.", ModelSettings(model="scripted"))
            await loop.run(agent, [ModelMessage("user", (ContentPart("text", text=PROMPT),))])
        await asyncio.to_thread(_print_last_run, store)
        print(f"\n{shop.effects()}")


def _print_last_run(store: str) -> None:
    with open_store(store) as opened:
        tree = run_tree(opened, newest_run(opened))
    print()
    print_tree(tree)
