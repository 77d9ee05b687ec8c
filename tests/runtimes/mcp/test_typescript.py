"""The real command, between the official TypeScript client and the reference servers."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from openbox_governance import Governance
from tests import needs

NODE = Path(__file__).parent / "node"
MEMORY = ["node", str(NODE / "node_modules/@modelcontextprotocol/server-memory/dist/index.js")]
PROXY = [sys.executable, "-m", "openbox_governance", "mcp", "--policy", "p.yaml", "--store", "s.db"]
TOKEN, KEY = "tok-5f1c9a77e2", "key-90b3d4aa61"
POLICY = {
    "version": 1,
    "rules": [
        {"id": "big", "tool": "get-sum", "when": 'args.a > 9 && context.team == "a"', "verdict": "block"},
        {"id": "ask", "tool": "create_entities", "verdict": "require_approval"},
    ],
}


@pytest.fixture
def start(tmp_path):
    needs.program("node", "Node.js")
    if not (NODE / "node_modules").is_dir():
        needs.missing("npm packages")
    (tmp_path / "p.yaml").write_text(json.dumps(POLICY))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with contextlib.ExitStack() as stack:

        def start(*command, **env):
            process = subprocess.Popen(command, cwd=tmp_path, env=os.environ | env, text=True, bufsize=1, **pipes)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


def ask(client, method, timeout=60_000, **params):
    print(json.dumps({"method": method, "params": params, "timeout": timeout}), file=client.stdin)
    return json.loads(client.stdout.readline() or pytest.fail(client.stderr.read()))


def test_a_client_on_stdio_reaches_a_remote_server_and_no_credential_is_kept(start, tmp_path):
    url = start("node", NODE / "everything.js").stdout.readline().strip()
    proxy = [*PROXY, "--context", "team=a", "--url", f"{url}?api_key={KEY}"]
    client = start("node", NODE / "client.js", *proxy, OPENBOX_MCP_AUTHORIZATION=f"Bearer {TOKEN}")
    names = [tool["name"] for tool in ask(client, "listTools")["tools"]]
    assert "get-sum" in names and "simulate-research-query" not in names
    assert "is 5" in ask(client, "callTool", name="get-sum", arguments={"a": 2, "b": 3})["content"][0]["text"]
    assert 'rule "big"' in ask(client, "callTool", name="get-sum", arguments={"a": 20, "b": 3})["content"][0]["text"]
    said = client.communicate(timeout=30)[1]
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("s.db*")).decode("latin-1")
    assert "get-sum" in kept and not any(secret in kept + said for secret in (TOKEN, KEY))


def test_an_approval_that_outlasts_the_clients_timeout_is_used_once_by_a_repeat(start, tmp_path):
    memory = tmp_path / "memory.jsonl"
    options = ["--listen", "0", "--answer-within", "0.3"]
    proxy = start(*PROXY, *options, "--", *MEMORY, MEMORY_FILE_PATH=str(memory))
    client = start("node", NODE / "client.js", proxy.stderr.readline().split()[-1])
    call = {
        "name": "create_entities",
        "arguments": {"entities": [{"name": "kim", "entityType": "a", "observations": []}]},
    }
    waiting = ask(client, "callTool", **call)
    assert "has not run" in waiting["content"][0]["text"] and waiting["progress"]
    with Governance(policy=tmp_path / "p.yaml", store=tmp_path / "s.db", instrument=False) as governance:
        [request] = governance.approvals.pending()
        governance.approvals.approve(request.id, by="li")
        assert not memory.exists()
        assert any(not ask(client, "callTool", **call).get("isError") for _ in range(50))
        assert "kim" in memory.read_text()
        assert "has not run" in ask(client, "callTool", **call)["content"][0]["text"]
        assert [each.id != request.id for each in governance.approvals.pending()] == [True]
        proxy.terminate()
        assert proxy.wait(30) == 143 and not governance.approvals.pending()
    assert "Traceback" not in proxy.stderr.read()
