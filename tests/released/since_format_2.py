"""What the kept stores hold from format 2 on, which a server wrote. Whatever can expire is given a hundred years."""

import contextlib
import json
import sqlite3
from pathlib import Path

import yaml

from openbox_governance import Governance, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals
from openbox_governance.coding_agents import Settings, answer
from openbox_governance.coding_agents.backends import ServerBackend
from openbox_governance.freezes import Freezes
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.local.deciding import await_policy
from tests.serving import server_thread, until

# No mask has `restore`, so an agent can decide locally.
PLAIN = """
version: 1
fold_repeats: true
groups: {finance: [first, second]}
rules:
  - {id: two, tool: wire, verdict: require_approval, expires: 36500d, approvers: {from: finance, count: 2}}
  - {id: no-leak, tool: WebFetch, after: Read, verdict: block}
"""
RESTORING = f"{PLAIN}redact: [{{find: [email], in: [prompt], restore: [{{tool: wire}}], keep: 36500d}}]\n"
WIRING = [call("wire", to="<EMAIL_ADDRESS_1>"), "Sent."]
ON_THE_SERVER = {"on_approval": "pause", "checkpoints": "server"}


def hook(served, tool):
    """What a coding agent's session is told before a call."""
    event = {"hook_event_name": "PreToolUse", "session_id": "coding", "cwd": "/project", "tool_use_id": tool}
    event |= {"tool_name": tool, "tool_input": {"file_path": "/project/notes", "url": "https://example.com"}}
    backend = ServerBackend(served.url, served.key["agent"], 30)
    return answer("claude-code", json.dumps(event).encode(), backend, Settings(sees_files=False)).output


async def write(path):
    """Returns the files of an agent's outbox, by their paths inside its key's folder."""
    # The policies are given as mappings, because the record would keep a file's path.
    with contextlib.ExitStack() as server:
        served = server.enter_context(server_thread(yaml.safe_load(PLAIN), path, share_policy=True))
        with Governance(**served.options) as agent, agent.context(session_id="loading"), agent.activity("load"):
            database = sqlite3.connect(":memory:")
            for _ in range(150):
                database.execute("SELECT 1")
            database.close()
        local = {"decide": "local", "policy_max_age_seconds": 3600, "timeout_seconds": 2, "store": "agent.db"}
        with Governance(**served.options, **local) as agent:
            await_policy(agent)
            (name,) = until(lambda: list(Path("agent.db.outbox").glob("*/name")))
            server.close()
            with agent.context(session_id="outage"), agent.activity("look", {"order": 7}) as looking:
                looking.result = "Shipped."
    with server_thread(yaml.safe_load(RESTORING), path) as served:
        async with OpenBoxAgentRTGovernance(**served.options, **ON_THE_SERVER) as agent:
            with agent.context(session_id="wiring"):
                paused = await agent.govern_loop(loop_of(WIRING, Tools("wire"))).run(AGENT, user("Pay b@example.com"))
        Approvals(served.store).approve(*paused.approval_ids, by="first")
        Freezes(served.store).add(tool="export", reason="It leaks.", by="first")
        assert hook(served, "Read") == {}
    files = sorted(file for file in name.parent.rglob("*") if file.is_file())
    return {str(file.relative_to(name.parent)): file.read_text() for file in files}
