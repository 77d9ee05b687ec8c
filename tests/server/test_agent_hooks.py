"""The route for Claude Code's HTTP hooks. tests/claude_code shows that the real program obeys its answers."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from openbox_governance.server import agent_hooks
from openbox_governance.server.service import Service
from openbox_governance.store.database import Unavailable
from tests.serving import until

PATH = "/api/v1/hooks/claude-code"
ASK = {"rules": [{"id": "ask", "tool": "Bash", "verdict": "require_approval"}]}
above_the_store = pytest.mark.only_on("sqlite", "it is decided above the store")


def call(tool="Bash", args=None, call_id="1", **fields):
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/project", "permission_mode": "default"}
    return event | {"tool_name": tool, "tool_input": args or {"command": "ls"}, "tool_use_id": call_id, **fields}


def hook(served, event, key="agent", timeout=60):
    reply = served.post(f"{PATH}?timeout={timeout}", key, content=json.dumps(event))
    assert reply.status_code == 200
    return reply.json()


def denial(answer):
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
    return answer["hookSpecificOutput"]["permissionDecisionReason"]


def fault(answer):
    assert (answer["decision"], answer["continue"]) == ("block", False)
    return answer["reason"]


def test_identity_comes_from_the_key_and_one_key_cannot_join_the_session_of_another(serving):
    served = serving({"rules": [{"id": "not-kim", "tool": "Bash", "when": 'identity == "kim"', "verdict": "block"}]})
    kim = served.new_key("kim", "agent")
    assert "not-kim" in denial(hook(served, call(identity="agent", agent_name="agent"), kim))
    assert hook(served, call(session_id="other")) == {}
    assert denial(hook(served, call(call_id="2")))
    runs = served.get("/api/v1/runs").json()["runs"]
    assert {run["run_id"]: (run["identity"], run["tool_calls"]) for run in runs}["other"] == ("agent", 1)
    assert {run["identity"] for run in runs} == {"kim", "agent"}


@above_the_store
def test_a_key_that_is_not_an_agents_is_refused_and_nothing_is_recorded(serving):
    served = serving()
    served.revoke(revoked := served.new_key("gone", "agent"))
    for key in (None, "obx_live_wrong", revoked):
        assert "OPENBOX_API_KEY" in fault(hook(served, call(), key))
    for key in ("approver", "auditor", "viewer"):
        assert "role agent" in fault(hook(served, call(), key))
    assert served.get("/api/v1/runs").json()["runs"] == []
    assert re.search(r'code="unauthorized".* 3\.0', served.get("/metrics").text)


@above_the_store
def test_a_fault_withholds_a_result_and_lets_a_turn_end(serving):
    served = serving()
    result = hook(served, call(hook_event_name="PostToolUse", tool_response={"stdout": "a secret"}), None)
    assert fault(result) and result["hookSpecificOutput"]["updatedToolOutput"] == {"stdout": "[withheld]"}
    assert hook(served, call(hook_event_name="Stop"), None) == {}
    assert fault(hook(served, call(args={"command": "x" * 2**21}), None))


@above_the_store
def test_input_that_cannot_be_read_is_refused(serving):
    served = serving()
    assert fault(served.post(PATH, "agent", content=b"{").json())
    assert "timeout" in fault(hook(served, call(), timeout="soon"))
    assert "tool_name" in denial(hook(served, call(tool=None)))
    assert "Send less" in fault(hook(served, call(args={"command": "x" * 11 * 2**20})))


@above_the_store
@pytest.mark.parametrize("failure", [Unavailable("The store at db.internal is down."), KeyError("db.internal")])
@pytest.mark.parametrize(("method", "read"), [("caller", fault), ("verdict", denial)])
def test_a_fault_in_the_server_refuses_and_names_nothing_of_it(serving, monkeypatch, method, read, failure):
    async def fail(*_, **__):
        raise failure

    served = serving()
    monkeypatch.setattr(Service, method, fail)
    assert "db.internal" not in read(hook(served, call()))


@above_the_store
def test_the_servers_own_disk_is_never_consulted(serving, tmp_path):
    (tmp_path / "guarded").touch()
    (tmp_path / "link").symlink_to(tmp_path / "guarded")
    on_file = {"id": "file", "event": "file", "when": 'file.path.endsWith("guarded")', "verdict": "block"}
    on_paths = {"id": "paths", "event": "process", "when": 'process.paths.exists(p, p.endsWith("guarded"))'}
    served = serving({"rules": [on_file, on_paths | {"verdict": "block"}]})

    def answer(tool, number, **args):
        return hook(served, call(tool, args, str(number), cwd=str(tmp_path)))

    assert '"file"' in denial(answer("Read", 0, file_path=str(tmp_path / "guarded")))
    assert '"paths"' in denial(answer("Bash", 1, command="cat ./guarded"))
    assert answer("Read", 2, file_path=str(tmp_path / "link")) == {}
    assert answer("Bash", 3, command="cat ./link") == {}
    assert answer("Bash", 4, command="echo > link") == {}
    # What a glob or `~` stands for is unknown here, so the rule cannot be evaluated.
    for number, word in enumerate(("nothing-*", "~/notes"), 5):
        assert denial(answer("Bash", number, command=f"cat {word}"))


@above_the_store
def test_a_large_result_is_masked(serving):
    served = serving({"redact": [{"find": ["email"], "in": ["tool_result"]}]})
    assert hook(served, call()) == {}
    result = call(hook_event_name="PostToolUse", tool_response={"stdout": "x " * 40_000 + "kim@example.com"})
    assert hook(served, result)["hookSpecificOutput"]["updatedToolOutput"]["stdout"].endswith("x <EMAIL_ADDRESS>")


def test_a_wait_ends_before_the_time_limit_and_the_next_try_uses_the_approval_once(serving):
    served = serving(ASK)
    assert "still waits" in denial(hook(served, call(), timeout=1))
    served.post(f"/api/v1/approvals/{served.waiting()['id']}/approve")
    assert hook(served, call(call_id="2")) == {}
    assert "still waits" in denial(hook(served, call(call_id="3"), timeout=1))


@above_the_store
def test_a_key_has_only_so_many_threads_and_a_hook_that_hangs_up_frees_its_own(serving, monkeypatch):
    monkeypatch.setattr(agent_hooks, "MOST_AT_ONCE", 1)
    served, read = serving(ASK), call("Read", {"file_path": "/project/a"}, "2")
    with ThreadPoolExecutor() as pool:
        bearer = {"authorization": f"Bearer {served.key['agent']}"}
        waits = pool.submit(served.http.post, f"{PATH}?timeout=600", json=call(), headers=bearer, timeout=2)
        served.waiting()
        assert "hooks waiting" in fault(hook(served, read))
        assert hook(served, read | {"session_id": "kim's"}, served.new_key("kim", "agent")) == {}
        assert isinstance(waits.exception(), httpx.ReadTimeout)
    until(lambda: hook(served, read) == {}, 20)
