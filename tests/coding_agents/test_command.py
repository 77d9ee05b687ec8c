import json
import os
import socket
import subprocess
import sys

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.audit.verify import verify
from openbox_governance.store import open_store
from tests.serving import until

CALL = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/", "tool_name": "look", "tool_input": {}}


@pytest.fixture
def start(tmp_path):
    def start(*flags, event=CALL, python=(), **env):
        (given := tmp_path / os.urandom(4).hex()).write_bytes(
            event if isinstance(event, bytes) else json.dumps(event).encode()
        )
        with given.open() as stdin:
            command = [sys.executable, *python, "-m", "openbox_governance", "hook", *flags]
            pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            return subprocess.Popen(command, cwd=tmp_path, env=os.environ | env, **pipes)

    return start


def denial(process):
    out, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    said = json.loads(out).get("hookSpecificOutput", {})
    return said["permissionDecisionReason"] if said.get("permissionDecision") == "deny" else None


def test_hooks_that_start_together_share_one_run_and_its_budget(start, tmp_path):
    (tmp_path / "openbox.yaml").write_text("version: 1\nbudgets: {tool_calls: 2}")
    hooks = [start("--format=codex", event=CALL | {"tool_use_id": f"t{n}"}) for n in range(4)]
    assert sorted("halted" in why if (why := denial(hook)) else 0 for hook in hooks) == [0, 0, 1, 1]
    with open_store(tmp_path / ".openbox/governance.db") as store:
        assert verify(store).ok


def test_a_hook_loads_nothing_heavy(start, tmp_path):
    (tmp_path / "openbox.yaml").write_text("version: 1")
    out, imports = start("--format", "claude-code", python=("-X", "importtime")).communicate()
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert out == "{}\n" and "sqlite3" in loaded
    assert not loaded & {"typer", "pydantic", "httpx", "asyncio", "openbox_governance.run"}


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--policy", "broken.yaml"], "broken.yaml"),
        (["--polcy", "a"], "--polcy"),
        (["--timeout", "nan"], "--timeout"),
        (["--policy", ""], "empty"),
        (["--context", "a"], "NAME=VALUE"),
        (["--api-url", "http://127.0.0.1:1", "--policy", "a"], "both"),
    ],
)
def test_a_wrong_setting_refuses_and_says_why(start, tmp_path, flags, why):
    (tmp_path / "broken.yaml").write_text("rules: [")
    assert why in denial(start("--format", "claude-code", *flags))


@pytest.mark.parametrize(("name", "event"), [("codex", b"{"), ("codex", b"\xff"), ("gemini", CALL), ("other", CALL)])
def test_input_that_names_no_event_exits_with_2(start, tmp_path, name, event):
    (tmp_path / "openbox.yaml").write_text("version: 1")
    out, error = (hook := start("--format", name, event=event)).communicate()
    assert (hook.returncode, out) == (2, "") and "refused" in error


@pytest.mark.parametrize("listens", [False, True])
def test_a_server_that_is_down_or_silent_refuses_before_the_time_limit(start, listens):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        flags = ("--api-url", f"http://127.0.0.1:{server.getsockname()[1]}", "--timeout", "2" if listens else "60")
        hook = start("--format", "codex", *flags, OPENBOX_API_KEY="obx_test_a", OPENBOX_ON_API_ERROR="fail_open")
        assert ("no verdict in 1.5 s" if listens else "unreachable") in denial(hook)


@pytest.mark.parametrize("mishap", ["terminated", "nobody reads"])
def test_a_hook_that_is_cut_short_refuses(start, mishap):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with start("--format", "codex", "--api-url", url, OPENBOX_API_KEY="obx_test_a") as hook, server.accept()[0]:
            if mishap == "terminated":
                hook.terminate()
                assert "interrupted" in denial(hook)
            else:
                hook.stdout.close()
                hook.terminate()
                assert hook.wait(60) == 2


def test_always_queue_keeps_a_request_from_the_agents_own_prompt(start, tmp_path):
    (tmp_path / "openbox.yaml").write_text("version: 1\nrules: [{id: ask, verdict: require_approval}]")
    with open_store(tmp_path / "store.db") as store:
        flags, desk = ("--format", "claude-code", "--store", "store.db", "--always-queue"), Approvals(store)
        hook = start(*flags, event=CALL | {"permission_mode": "default"})
        until(lambda: desk.pending() or hook.poll() is not None)
        (request,) = desk.pending()
        desk.reject(request.id, by="li", reason="Not today.")
        assert "Not today." in denial(hook)
