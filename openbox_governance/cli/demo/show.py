"""Runs the demo's agent under its policy, then prints the run from the store."""

import asyncio
import getpass
import json
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from agent_rt import AgentConfig, AgentLoop, ContentPart, ModelMessage, ModelSettings

from ...approvals import Approvals
from ...audit import Filter, list_runs, run_tree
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
            threading.Thread(target=_ask, args=(governance.approvals,), daemon=True).start()
            loop = governance.govern_loop(AgentLoop(ScriptedModel(SCRIPT), tool_registry=shop.tools()))
            agent = AgentConfig("Support", "Help the customer.", ModelSettings(model="scripted"))
            await loop.run(agent, [ModelMessage("user", (ContentPart("text", text=PROMPT),))])
        await asyncio.to_thread(_print_last_run, store)
        print(f"\n{shop.effects()}")


def _ask(approvals: Approvals) -> None:
    while not (waiting := approvals.pending()):
        time.sleep(0.02)
    request = waiting[0]
    print(f"{request.tool} {json.dumps(request.args)} needs approval: {request.reason}")
    if not sys.stdin or not sys.stdin.isatty():
        print("There is no terminal to ask at, so it is refused.")
        approvals.reject(request.id, by="demo", reason="There is no terminal to ask at.")
        return
    print("Approve? [y/N] ", end="", flush=True)
    approved = sys.stdin.readline().strip().lower() in ("y", "yes")
    (approvals.approve if approved else approvals.reject)(request.id, by=getpass.getuser())


def _print_last_run(store: str) -> None:
    with open_store(store) as opened:
        tree = run_tree(opened, next(list_runs(opened, Filter())).run_id)
    print()
    print_tree(tree)
