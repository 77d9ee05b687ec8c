"""The demo's tools. They work on a real database and a real folder."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from agent_rt import ToolDefinition, ToolRegistry


class Shop:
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

    async def lookup_order(self, arguments: Mapping[str, Any], cancellation_token: object = None) -> Any:
        """Find an order."""
        return {"paid": self._query("SELECT paid FROM orders WHERE id = ?", arguments["order"])[0][0]}

    async def send_email(self, arguments: Mapping[str, Any], cancellation_token: object = None) -> Any:
        """Send an email."""
        (self._outbox / "message.eml").write_text(f"To: {arguments['to']}\n\n{arguments['body']}")
        return "sent"

    async def issue_refund(self, arguments: Mapping[str, Any], cancellation_token: object = None) -> Any:
        """Refund an order."""
        self._query("UPDATE orders SET refunded = ? WHERE id = ?", arguments["amount"], arguments["order"])
        return "refunded"

    def _query(self, sql: str, *values: Any) -> list[Any]:
        with closing(sqlite3.connect(self._database, isolation_level=None)) as connection:
            return connection.execute(sql, values).fetchall()
