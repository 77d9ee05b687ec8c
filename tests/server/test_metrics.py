import pytest
from prometheus_client.parser import text_string_to_metric_families

from openbox_governance.engine import Engine
from openbox_governance.notices import WebhookDestination, dispatcher, sender
from openbox_governance.store.database import Unavailable
from tests.receivers import KEY, receiving
from tests.serving import event, server_thread, tool_start, until

POLICY = {
    "rules": [
        {"id": 'no "wipe"\\', "tool": "wipe", "verdict": "block"},
        {"id": "ask", "tool": "refund", "verdict": "require_approval"},
    ]
}
HEARTBEAT = event("SignalReceived", signal_name="alive", metadata={"note": {}})
sqlite = pytest.mark.only_on("sqlite", "the store plays no part")


def samples(served, name):
    """A metric's values by their labels, which are in the order of their names."""
    families = text_string_to_metric_families(served.get("/metrics", "auditor").text)
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"openbox_{name}"
    }


def test_verdicts_are_counted_by_rule_and_timed(serving):
    served = serving(POLICY)
    for number, tool in enumerate(["wipe", "wipe", "read", "refund"]):
        served.evaluate(tool_start(tool, {"text": "x" * 40_000 * number}, activity_id=str(number)))
    assert served.evaluate(HEARTBEAT).is_success
    assert samples(served, "verdicts_total") == {
        ("tool", "agent", 'no "wipe"\\', "block"): 2,
        ("tool", "agent", "", "allow"): 1,
        ("tool", "agent", "ask", "require_approval"): 1,
    }
    assert samples(served, "gate_seconds_count") == {("tool",): 4}
    assert 0 < samples(served, "gate_seconds_sum")[("tool",)] < 4 * 30


def test_waiting_requests_and_their_age_come_from_the_store_that_replicas_share(serving, jump):
    one, other = serving(POLICY), serving(POLICY)
    assert samples(other, "waiting_requests") == samples(other, "oldest_waiting_request_seconds") == {(): 0}
    one.evaluate(tool_start("refund", run_id="first"))
    jump(100)
    one.evaluate(tool_start("refund", run_id="second"))
    assert samples(other, "waiting_requests") == {(): 2}
    assert 100 <= samples(other, "oldest_waiting_request_seconds")[()] < 200
    one.post(f"/api/v1/approvals/{one.waiting()['id']}/reject")
    one.post("/api/v1/freezes", json={"tool": "wipe", "reason": "It is broken."})
    assert samples(other, "waiting_requests") == samples(other, "freezes") == {(): 1}
    assert samples(other, "oldest_waiting_request_seconds")[()] < 100


@sqlite
def test_the_policy_in_force_and_a_failed_reload_are_shown(store_address, tmp_path):
    base, own = tmp_path / "base.yaml", tmp_path / "own.yaml"
    base.write_text("version: 1\n")
    own.write_text("version: 1\ndefault: allow\n")
    with server_thread(base, store_address, {"agent": own}) as served:
        before = samples(served, "policy_info")
        assert sorted(identity for _, identity in before) == ["", "agent"]
        own.write_text("version: 1\nrulez: []\n")
        until(lambda: samples(served, "policy_reload_failed") == {("",): 0, ("agent",): 1})
        assert samples(served, "policy_info") == before
        own.write_text("version: 1\ndefault: block\n")
        until(lambda: samples(served, "policy_reload_failed") == {("",): 0, ("agent",): 0})
        assert [identity for _, identity in samples(served, "policy_info").keys() - before.keys()] == ["agent"]


@sqlite
def test_errors_are_counted_and_an_event_that_was_not_committed_is_no_verdict(serving, monkeypatch):
    served = serving()
    served.get("/nowhere")
    served.evaluate(tool_start("x"), "obx_live_wrong")

    def fail(*_):
        raise Unavailable("It is down.")

    monkeypatch.setattr(Engine, "_answer", fail)
    served.evaluate(tool_start("x"))
    errors = {("not_found", "404"): 1, ("unauthorized", "401"): 1, ("store_unavailable", "503"): 1}
    assert samples(served, "error_replies_total") == errors
    assert not samples(served, "verdicts_total")


@sqlite
def test_nothing_that_an_agent_sent_and_no_key_is_in_the_metrics(serving):
    served = serving({"rules": [{"id": "odd", "when": "args.marker > 1", "verdict": "require_approval"}]})
    served.evaluate(tool_start("marker", {"marker": "marker"}, "marker", "marker", workflow_type="marker"))
    served.evaluate(event("SignalReceived", signal_name="marker", metadata={"rule_id": "marker"}))
    served.evaluate(event("marker"))
    served.get("/marker")
    text = served.get("/metrics").text
    assert 'rule="odd"' in text and "marker" not in text and "obx_" not in text


@sqlite
def test_failed_and_waiting_deliveries_are_shown(serving, monkeypatch):
    monkeypatch.setattr(dispatcher, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(sender, "FIRST_WAIT_SECONDS", 0.01)
    with receiving() as receiver:
        receiver.usual = 500
        served = serving(POLICY, destinations=[WebhookDestination(receiver.url, KEY)])
        assert set(samples(served, "delivery_failures_total").values()) == {0}
        served.evaluate(tool_start("refund"))
        until(lambda: samples(served, "delivery_failures_total")["webhook", "retried"])
        assert samples(served, "waiting_deliveries") == {(): 1}
        assert samples(served, "oldest_waiting_delivery_seconds")[()] > 0
        receiver.usual = 204
        until(lambda: samples(served, "waiting_deliveries") == {(): 0})
        assert "token-in-the-path" not in served.get("/metrics").text
