import pytest
from openbox_core.contracts.events import signal_received

import openbox_governance as og

SIGNAL = {"event_type": "SignalReceived", "signal_name": "mine"}
CIRCULAR = {}
CIRCULAR["again"] = CIRCULAR
UNUSABLE = [CIRCULAR, "text", None, SIGNAL | {"metadata": 3}]


async def test_own_events_are_placed_in_the_current_run_whatever_ids_they_carry(governance, fake_core):
    envelope = signal_received(workflow_id="other", run_id="other", workflow_type="other", signal_name="mine")
    async with governance.run_scope() as run:
        assert (await governance.gate(envelope)).kind == "allow"
        governance.telemetry(SIGNAL | {"run_id": "other"})
    assert [event["run_id"] for event in fake_core.find(event="SignalReceived")] == [run.run_id] * 2
    fake_core.assert_closed()


async def test_a_gate_outside_a_run_opens_one_and_hands_back_the_redaction(governance, fake_core):
    fake_core.on(event="SignalReceived").redact("ann", "<NAME>")
    assert (await governance.gate(SIGNAL | {"signal_args": ["ann"]})).redacted == ["<NAME>"]
    assert [e["event_type"] for e in fake_core.events] == ["WorkflowStarted", "SignalReceived", "WorkflowCompleted"]


async def test_a_tool_cannot_swallow_the_refusal_of_its_own_event(governance, fake_core):
    fake_core.on(event="SignalReceived").block()
    with pytest.raises(og.GovernanceBlockedError):
        async with governance.activity("work"):
            with pytest.raises(og.GovernanceBlockedError):
                await governance.gate(SIGNAL)
    assert fake_core.find(event="ActivityCompleted")[0]["metadata"]["outcome"] == "may have partly run"


@pytest.mark.parametrize("event", UNUSABLE)
async def test_an_unusable_event_is_refused_at_the_gate(governance, event):
    with governance.context(role="support"), pytest.raises(og.GovernanceBlockedError, match="cannot be judged"):
        await governance.gate(event)


@pytest.mark.parametrize("event", [*UNUSABLE, SIGNAL])
async def test_telemetry_never_raises(gated, event, caplog):
    governance = gated.governance()
    gated.core.on(event="SignalReceived").reply({}, 401)
    async with governance.context(role="support"), governance.run_scope():
        governance.telemetry(event)
    assert "not recorded" in caplog.text


def test_telemetry_outside_a_run_warns_and_sends_nothing(governance, fake_core, caplog):
    governance.telemetry(SIGNAL)
    governance.close()
    assert "outside a run" in caplog.text
    assert fake_core.events == []
