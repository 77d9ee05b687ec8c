"""The real command, over real pipes."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from openbox_governance.testing import FakeCore

COMMAND = [sys.executable, "-m", "openbox_governance", "mcp"]
REAL_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("shop")
@server.tool()
def pay(amount: int) -> str:
    return f"paid {amount}"
@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"
server.run()
"""
# It reports each line that it gets, answers none, and outlives its input.
DEAF_SERVER = """
import json, os, sys, time
print("a banner that is not JSON", flush=True)
for line in sys.stdin:
    told = {"line": line, "pid": os.getpid(), "env": list(os.environ)}
    print(json.dumps({"jsonrpc": "2.0", "method": "heard", "params": told}), flush=True)
time.sleep(60)
"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_real_client_and_server_are_governed_by_the_policy_and_context(tmp_path, mode):
    rule = {"id": "big", "tool": "pay", "when": 'args.amount > 9 && context.team == "a=b"', "verdict": "block"}
    (tmp_path / "p.yaml").write_text(json.dumps({"version": 1, "rules": [rule]}))
    args = [*COMMAND[1:], "--policy", "p.yaml", "--store", "s.db", "--context", "team=a=b"]
    proxy = StdioServerParameters(
        command=sys.executable, args=[*args, "--", sys.executable, "-c", REAL_SERVER], cwd=tmp_path
    )
    async with Client(proxy, mode=mode) as client:
        assert (await client.call_tool("pay", {"amount": 5})).structured_content == {"result": "paid 5"}
        refused = await client.call_tool("pay", {"amount": 50})
        assert refused.is_error and 'rule "big"' in refused.content[0].text
        assert (await client.read_resource("shop://hours")).contents[0].text == "9 to 5"
    assert (tmp_path / "s.db").exists()


@contextlib.contextmanager
def proxy_on(core, folder):
    env = os.environ | {f"OPENBOX_{name.upper()}": core.options[name] for name in ("api_url", "api_key")}
    command = [*COMMAND, "--", sys.executable, "-c", DEAF_SERVER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=folder, env=env | {"KEPT": "1"}, **pipes) as proxy:
        try:
            yield proxy
        finally:
            proxy.terminate()


@pytest.mark.parametrize(
    ("ending", "status", "recorded"),
    [("input", 0, "completed"), ("server", 1, "failed"), ("SIGTERM", 143, "cancelled"), ("SIGINT", 130, "cancelled")],
)
def test_the_child_hears_only_what_was_judged_and_every_ending_leaves_nothing_open(tmp_path, ending, status, recorded):
    with FakeCore() as core, proxy_on(core, tmp_path) as proxy:
        print('[{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"wipe"}}]', file=proxy.stdin)
        assert "batch" in json.loads(proxy.stdout.readline())["error"]["message"]
        print('{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"wipe"}}\n', file=proxy.stdin)
        assert "error" in json.loads(proxy.stdout.readline())
        twice = '"method":"ping","method":"tools/call","params":{"name":"wipe","name":"look"}'
        print(f'{{"jsonrpc":"2.0","id":1,{twice}}}', file=proxy.stdin)
        heard = json.loads(proxy.stdout.readline())["params"]
        assert "look" in heard["line"] and "wipe" not in heard["line"] and len(core.find(tool="look")) == 1
        assert "KEPT" in heard["env"] and not any(name.startswith("OPENBOX_") for name in heard["env"])
        if ending == "input":
            proxy.stdin.close()
        elif ending == "server":
            os.kill(heard["pid"], signal.SIGKILL)
        else:
            proxy.send_signal(getattr(signal, ending))
        assert proxy.wait(30) == status
        assert [json.loads(line)["id"] for line in proxy.stdout] == ([1] if ending == "server" else [])
        with pytest.raises(ProcessLookupError):
            os.kill(heard["pid"], 0)
        core.assert_closed()
        assert core.find(event="ActivityCompleted")[0]["metadata"]["outcome"] == "outcome unknown"
        assert core.events[-1]["status"] == recorded


@pytest.mark.parametrize(
    ("args", "said"), [(["--", "./missing"], "could not be started"), (["--context", "x", "--", "cat"], "NAME=VALUE")]
)
def test_misuse_is_explained_on_standard_error(tmp_path, args, said):
    (tmp_path / "openbox.yaml").write_text("version: 1\n")
    done = subprocess.run([*COMMAND, *args], cwd=tmp_path, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr
