"""How a coding agent's session reads in `runs show` and `runs list`."""

import json
import re

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.coding_agents import Settings, answer
from openbox_governance.coding_agents.backends import EngineBackend
from openbox_governance.engine import Engine, LivePolicy
from tests.authoring.recording import command

POLICY = {
    "rules": [{"id": "ask", "tool": "deploy", "verdict": "require_approval", "reason": "It goes live."}],
    "redact": [{"find": ["email"], "in": ["tool_result"]}],
}


@pytest.fixture
def send(store):
    backend = EngineBackend(Engine(LivePolicy(POLICY), store))

    def send_event(name, call_id="1", tool="deploy", mode="dontAsk", **fields):
        event = {"hook_event_name": name, "session_id": "s", "cwd": "/", "permission_mode": mode, **fields}
        event |= {"tool_name": tool, "tool_input": {}, "tool_use_id": call_id}
        return answer("claude-code", json.dumps(event).encode(), backend, Settings(0, may_ask_user=True))

    return send_event


def titles(shown):
    return re.findall("── (.*)", shown)


def test_a_session_claims_no_usage_and_each_turn_ends_once(send, store_address):
    for name in ("UserPromptSubmit", "Stop", "UserPromptSubmit", "Stop", "SessionEnd"):
        send(name, prompt="Hello")
    shown = command("runs", "show", "--store", store_address).out
    assert shown.startswith("Session s: open\n")
    assert "model calls not seen" in shown and "$" not in shown and "context" not in shown
    assert titles(shown) == ["prompt  allow", "turn ended"] * 2 + ["agent exited"]
    listed = command("runs", "list", "--store", store_address).out
    assert listed.count("unknown") == 2 and " open " in listed


def test_each_try_at_a_call_shows_what_became_of_its_request(send, store, store_address):
    send("PreToolUse", "1")
    send("PreToolUse", "2")
    Approvals(store).reject(Approvals(store).pending()[0].id, by="maria")
    shown = command("runs", "show", "--store", store_address).out
    assert titles(shown) == ["tool deploy  rejected  (not run)"] * 2
    assert shown.count("took over that call's request") == 1


def test_what_no_hook_could_hear_or_change_is_said(send, store_address):
    send("PreToolUse", mode="default")
    send("PostToolUseFailure", error="kim@example.com")
    send("PostToolUse", "2", "look", tool_response="")
    shown = command("runs", "show", "--store", store_address).out
    assert "told to ask its user" in shown and "It reached the model as it was" in shown
    assert titles(shown)[-1] == "late result"


def test_a_call_that_was_left_to_the_user_is_not_shown_as_allowed_or_running(send, store_address):
    send("PreToolUse", mode="default")
    assert titles(command("runs", "show", "--store", store_address).out) == ["tool deploy  asked the user"]
    send("PostToolUse", tool_response="")
    (title,) = titles(command("runs", "show", "--store", store_address).out)
    assert title.startswith("tool deploy  asked the user  (completed")


def test_a_sub_agents_call_outlasts_the_turn_but_not_the_agent(send, store_address):
    for call_id in "12":
        send("PreToolUse", call_id, "look", agent_id="a")
    send("Stop")
    send("UserPromptSubmit", prompt="Hello")
    send("PostToolUse", "1", "look", agent_id="a", tool_response="found it")
    send("SessionEnd")
    shown = command("runs", "show", "--store", store_address).out
    assert "found it" in shown and "late result" not in shown
    assert ["outcome unknown" in title for title in titles(shown)[:2]] == [False, True]


@pytest.mark.parametrize(
    ("takes", "misses"),
    [
        (("erase", "--context", "session_id=s"), ("erase", "--context", "session_id=t")),
        (("prune", "--before", "2200-01"), ("prune", "--before", "2020-01")),
    ],
)
def test_an_erasure_ends_a_session_that_is_not_at_work(send, store_address, takes, misses):
    def audit(*words):
        return command("audit", *words, "--store", store_address).out

    send("UserPromptSubmit", prompt="Hello")
    assert "still open" in audit(*takes, "--no-scrub")
    send("Stop")
    assert "sessions" not in audit(*misses, "--no-scrub")
    assert "would be erased: 2.\nCoding agents' sessions that would be ended: 1." in audit(*takes, "--dry-run")
    assert "Hello" in audit("export")
    assert "sessions ended: 1." in audit(*takes, "--no-scrub")
    assert "Hello" not in audit("export") and "is whole" in audit("verify")
    assert send("PreToolUse", tool="look").output["continue"] is False


def test_a_session_that_was_killed_in_a_turn_is_pruned_too(send, store_address, jump):
    send("PreToolUse", tool="look")
    jump(2 * 3600)
    assert "ended: 1." in command("audit", "prune", "--before", "2200-01", "--no-scrub", "--store", store_address).out


def test_a_session_whose_hooks_came_during_a_call_is_a_session(send, store_address):
    send("PostToolUse", tool_response="")
    assert command("runs", "show", "--store", store_address).out.startswith("Session s: open\n")
