"""The demo: a small agent with real tools runs under its policy, and the run is printed from the store."""

import asyncio
import sqlite3
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from agent_rt import AgentConfig, AgentLoop, ContentPart, ModelMessage, ModelSettings, ToolDefinition, ToolRegistry

from ...approvals import TerminalPrompt
from ...audit import newest_run
from ...runtimes.agent_rt import create_openbox_agentrt
from ...store import open_store
from ...testing import ScriptedModel, call
from ...testing.script import Step
from ..printing import print_run

POLICY = Path(__file__).with_name("policy.yaml")
PROMPT = "Order 1042 never arrived. Please refund it."
SCRIPT: list[Step] = [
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
    print()
    with open_store(store) as opened:
        print_run(opened, newest_run(opened))


class Shop:
    """The demo's tools. They work on a real database and a real folder."""

    def __init__(self, folder: Path) -> None:
        self._database = folder / "shop.db"
        self._outbox = folder / "outbox"
        self._outbox.mkdir()
        self._query("CREATE TABLE orders AS SELECT 1042 AS id, 250 AS paid, 0 AS refunded")

    def tools(self) -> ToolRegistry:
        registry = ToolRegistry()
        for tool in (self.lookup_order, self.send_email, self.issue_refund):
            registry.register(ToolDefinition(tool.__name__, tool.__doc__ or "", {"type": "object"}), handler=tool)
        return registry

    def effects(self) -> str:
        refunded = self._query("SELECT sum(refunded) FROM orders")[0][0]
        return f"Emails sent: {len(list(self._outbox.iterdir()))}. Refunded: {refunded}."

    async def lookup_order(self, arguments: Mapping[str, Any], cancellation_token: object = None) -> object:
        """Find an order."""
        return {"paid": self._query("SELECT paid FROM orders WHERE id = ?", arguments["order"])[0][0]}

    async def send_email(self, arguments: Mapping[str, Any], cancellation_token: object = None) -> object:
        """Send an email."""
        (self._outbox / "message.eml").write_text(f"To: {arguments['to']}\n\n{arguments['body']}")
        return "sent"

    async def issue_refund(self, arguments: Mapping[str, Any], cancellation_token: object = None) -> object:
        """Refund an order."""
        self._query("UPDATE orders SET refunded = ? WHERE id = ?", arguments["amount"], arguments["order"])
        return "refunded"

    def _query(self, sql: str, *values: object) -> list[tuple[object, ...]]:
        with closing(sqlite3.connect(self._database, isolation_level=None)) as connection:
            return connection.execute(sql, values).fetchall()
