"""A gate leaves the run's prompt out while no rule reads it, and conditions always see the real one."""

import json
import os
from pathlib import Path

import pytest
import yaml

from openbox_governance.audit import verify
from openbox_governance.engine import policies
from openbox_governance.errors import Blocked, Rejected
from openbox_governance.observe import ApprovalRequested
from openbox_governance.server import upkeep
from tests.audit.trail import use
from tests.serving import event, server_thread, tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "the prompt is left out on the wire")

PROMPT = "Write to kim@example.com"
MASKS = {"redact": [{"find": ["email"], "in": ["record"]}]}
READS = {"id": "reads", "tool": "send", "when": 'prompt.contains("kim@")', "verdict": "block"}


@pytest.fixture
def served(store_address, monkeypatch):
    """`served.follow(*rules)` changes its policy."""
    monkeypatch.setattr(policies, "STILL_SECONDS", 0.01)
    monkeypatch.setattr(upkeep, "WATCH_SECONDS", 0.02)

    def write(*rules):
        Path("new").write_text(yaml.safe_dump(MASKS | {"rules": list(rules)}))
        os.replace("new", "live.yaml")

    def digests():
        with served.store.read() as tx:
            return tx.execute("SELECT count(*) FROM policies").fetchone()[0]

    def follow(*rules):
        before = digests()
        write(*rules)
        until(lambda: served.evaluate(event("SignalReceived", "probe")) and digests() > before)

    write()
    with server_thread("live.yaml", store_address) as served:
        served.evaluate(event("WorkflowStarted", "probe"))
        served.follow = follow
        yield served


def lent(wire, tool):
    """The prompt that each attempt to start this tool had."""
    starts = (each for _, events in wire.requests for each in events if each["event_type"] == "ActivityStarted")
    return [each["metadata"].get("prompt") for each in starts if each["activity_type"] == tool]


@pytest.mark.parametrize("in_a_batch", [False, True])
def test_after_a_reload_the_gate_is_sent_again_with_the_real_prompt(
    served, agent, wire, recorded, in_a_batch, monkeypatch
):
    monkeypatch.setattr("openbox_governance.transport.batching.LINGER_SECONDS", 60)
    governance = agent(served, send_tool_end_event=in_a_batch)
    with pytest.raises(Blocked, match="reads"), governance.run_scope(prompt=PROMPT) as run:
        use(governance, "look")
        served.follow(READS)
        use(governance, "send")
    assert (lent(wire, "look"), lent(wire, "send")) == ([None], [None, PROMPT])
    first = next(events for _, events in wire.requests if events[-1].get("activity_type") == "send")
    assert (len(first) > 1) == in_a_batch
    rows = recorded(served, run.run_id)
    assert [(row.name, row.verdict) for row in rows if row.kind == "tool"] == [("look", "allow"), ("send", "block")]
    assert "prompt_left_out" not in json.dumps([row.body for row in rows])
    assert 'rule="",verdict="block"' not in served.get("/metrics").text


def test_a_rule_that_reads_it_has_it_from_the_start(served, agent, wire):
    served.follow(READS)
    governance = agent(served)
    with governance.run_scope(prompt=PROMPT):
        use(governance, "look")
    assert lent(wire, "look") == [PROMPT]


def test_a_reload_between_a_start_and_its_screened_output_sees_it_too(served, agent):
    served.follow({"id": "screened", "event": "tool_result", "when": "false", "verdict": "block"})
    governance = agent(served)
    with pytest.raises(Blocked, match="reads"), governance.run_scope(prompt=PROMPT), governance.activity("send", {}):
        served.follow(READS | {"event": "tool_result"})


def test_an_approver_and_the_policy_that_has_the_last_word_see_it(served, agent, wire):
    ask = {"id": "ask", "tool": "send", "verdict": "require_approval"}
    served.follow(ask)
    governance, shown = agent(served), []

    def approve(_):
        shown.append((request := served.waiting())["prompt"])
        if len(shown) == 2:
            served.follow(ask, READS)
        served.post(f"/api/v1/approvals/{request['id']}/approve", json={}).raise_for_status()

    governance.subscribe(approve, types=[ApprovalRequested])
    with (
        pytest.raises(Rejected, match='"reads" now refuses it: Rule "reads" blocks'),
        governance.run_scope(prompt=PROMPT),
    ):
        for tool in ("send", "look", "send"):
            use(governance, tool)
    assert shown == [PROMPT] * 2
    assert (lent(wire, "look"), lent(wire, "send")) == ([None], [None, PROMPT, PROMPT])


def test_vouched_needs_no_prompt_with_the_gate(served, agent, wire):
    served.follow({"id": "stranger", "tool": "send", "when": "!vouched(args.to)", "verdict": "block"})
    governance = agent(served)
    with pytest.raises(Blocked, match="stranger"), governance.run_scope(prompt=PROMPT):
        use(governance, "send", to="kim@example.com")
        use(governance, "send", to="eve@example.com")
    assert lent(wire, "send") == [None, None]


@pytest.mark.parametrize("rule", [READS, {"id": "ask", "tool": "send", "verdict": "require_approval"}])
def test_a_gate_that_is_asked_for_it_leaves_no_run_without_a_record(served, rule):
    served.follow(rule)
    reply = served.evaluate(tool_start("send", metadata={"prompt_left_out": True})).json()
    assert reply["metadata"]["needs_prompt"] and verify(served.store).ok


def test_an_attempt_with_it_is_a_retry_of_one_without(served, recorded):
    served.evaluate(event("WorkflowStarted"))
    for metadata in ({"prompt_left_out": True}, {"prompt": PROMPT}):
        reply = served.evaluate(tool_start("look", metadata=metadata)).json()
    assert [row.kind for row in recorded(served)] == ["run_started", "tool"]
    assert "prompt" in reply["metadata"]["wants"]  # an older SDK, which cannot send a gate again, goes by this
