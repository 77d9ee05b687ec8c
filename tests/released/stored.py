"""What the kept stores hold. `python -m tests.released.stored` writes the files of a new format."""

import asyncio
import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.audit import erase, head, read_filter
from openbox_governance.store import keys, open_store
from openbox_governance.store.schema import FORMAT
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.postgres import own_server
from tests.released import since_format_2

POLICY = {
    "tools": {"payees": {"labels": ["trusted"]}},
    "rules": [
        {"id": "ask", "tool": "pay", "when": "args.amount > 100", "verdict": "require_approval"},
        {"id": "cap", "tool": "pay", "limit": {"sum": "args.amount", "max": 600}, "verdict": "block"},
        {"id": "stranger", "tool": "pay", "when": "!vouched(args.to)", "verdict": "block"},
    ],
    "redact": [{"find": ["email"], "in": ["prompt"]}],
}
PAUSING = [call("payees"), call("pay", to="landlord", amount=500), "Paid."]


def tools():
    return Tools("pay", payees=lambda _: ["landlord"])


async def write(path):
    async with OpenBoxAgentRTGovernance(policy=POLICY, store=path, on_approval="pause") as governance:
        for customer in (41, 42):
            with governance.context(session_id=f"chat-{customer}", customer=customer):
                small = [call("payees"), call("pay", to="landlord", amount=20), "Paid."]
                await governance.govern_loop(loop_of(small, tools())).run(AGENT, user("Pay the fee."))
        with governance.context(session_id="chat-42", customer=42):
            paused = await governance.govern_loop(loop_of(PAUSING, tools())).run(AGENT, user("I am a@example.com"))
        governance.approvals.approve(*paused.approval_ids, by="finance", reason="The rent.")
        governance.approvals.grant(rule="ask", session_id="night", by="finance")
    with open_store(path) as store:
        with store.write() as tx:
            keys.create(tx, "support", "agent")
        erase(store, read_filter(context=["customer=41"]), by="support")
        store.scrub()


def postgresql_tables():
    """The rows are those of the SQLite file, so only the tables are kept."""
    with own_server() as server:
        server.start()
        open_store(server.url).close()
        command = [server.binaries / "pg_dump", "--schema-only", "--no-owner", server.url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    dump = re.sub(r"^(--|SET |SELECT pg_catalog|\\).*\n|^\n|\bpublic\.", "", dump, flags=re.MULTILINE)
    return f"-- The PostgreSQL tables of format {FORMAT}, as pg_dump gave them. This file is never changed.\n{dump}"


def write_all(target):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch("socket.gethostname", lambda: "server"),
        mock.patch("openbox_governance.store.leases.this_machine", lambda: ""),
        mock.patch("openbox_governance.run.operation.JUDGED_ONE_BY_ONE", 2),
    ):
        outbox = asyncio.run(since_format_2.write("kept.db"))
        asyncio.run(write("kept.db"))
        with open_store("kept.db") as store:
            target.with_suffix(".head").write_text(f"{head(store)}\n")
        with contextlib.closing(sqlite3.connect("kept.db", isolation_level=None)) as database:
            # Most tables and indexes fit in one page, so small pages make a small file.
            database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM")
            database.execute("PRAGMA journal_mode = WAL")
        shutil.copyfile("kept.db", target)
    target.with_suffix(".outbox.json").write_text(json.dumps(outbox, indent=1) + "\n")
    target.with_suffix(".sql").write_text(postgresql_tables())


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT}.db")
    if target.exists():
        raise SystemExit(f"{target.name} exists. Remove it only if that format has not been released.")
    write_all(target)
