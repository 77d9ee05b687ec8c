"""A policy server that hangs, resets, throttles, is swamped, or comes and goes."""

import asyncio

import pytest

from openbox_governance import Governance
from openbox_governance.errors import Blocked, NoVerdict

FAULTS = {
    "hang": lambda rule: rule.hang(),
    "reset": lambda rule: rule.reset(),
    "429": lambda rule: rule.reply({}, status=429, headers={"Retry-After": "0.3"}),
}


@pytest.fixture
def few_connections(monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.http._IN_FLIGHT", 2)


async def ran(governance, tool="pay"):
    try:
        async with governance.activity(tool):
            return True
    except (NoVerdict, Blocked):
        return False


@pytest.mark.parametrize("mode", ["fail_closed", "fail_open"])
@pytest.mark.parametrize("fault", FAULTS)
async def test_gates_and_runs_end_in_time_however_many_wait(fake_core, few_connections, fault, mode):
    async with Governance(**fake_core.options, timeout_seconds=0.5, on_api_error=mode) as governance:
        await governance.validate_key()
        FAULTS[fault](fake_core.on())
        # A time limit that began only with a connection would take 15 s for the starts alone.
        async with asyncio.timeout(6):
            outcomes = await asyncio.gather(*(ran(governance) for _ in range(60)))
    assert set(outcomes) == {mode == "fail_open" and fault != "429"}
    assert governance.dropped_events == 60 * 4


async def test_a_hung_start_does_not_let_the_first_call_go_unchecked(fake_core):
    fake_core.on(event="WorkflowStarted").hang()
    fake_core.on(tool="pay").block("no")
    async with Governance(**fake_core.options, timeout_seconds=4, on_api_error="fail_open") as governance:
        await governance.validate_key()  # the gate has half the limit, and a cold client must not use that up
        with pytest.raises(Blocked, match="no"):
            async with governance.activity("pay"):
                pytest.fail("it ran")
    assert governance.dropped_events == 1


@pytest.mark.parametrize("slow", ["WorkflowStarted", "ActivityStarted"])
async def test_waiting_for_our_own_connections_is_no_outage(fake_core, few_connections, slow):
    fake_core.on(tool="pay").block()
    fake_core.on(event=slow).delay(0.1)
    async with Governance(**fake_core.options, timeout_seconds=0.8, on_api_error="fail_open") as governance:
        await governance.validate_key()
        assert not any(await asyncio.gather(*(ran(governance) for _ in range(30))))
    assert len(fake_core.find(tool="pay")) < 30


async def test_each_return_of_the_server_is_used_and_each_loss_is_reported(fake_core, caplog, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.sender.RETRY_AT_CLOSE_SECONDS", 5)
    async with Governance(**fake_core.options, timeout_seconds=5) as governance:
        for _ in range(3):
            gone = fake_core.on().reply({}, status=503, headers={"Retry-After": "60"})
            assert not await ran(governance)
            gone.remove()
            fake_core.on(tool="pay", times=1).reset()
            assert await ran(governance)
        governance.telemetry({"event_type": "SignalReceived"})
    governance.close()
    assert governance.dropped_events == 1
    assert caplog.text.count("in all") == 1
    assert "in all: 1 " in caplog.messages[-1]
    fake_core.assert_closed()


def test_a_hung_server_cannot_grow_the_queue(fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.backlog.MAX_QUEUED", 20)
    fake_core.on().hang()
    with Governance(**fake_core.options, timeout_seconds=0.5) as governance, governance.run_scope():
        for _ in range(200):
            governance.telemetry({"event_type": "SignalReceived"})
        assert governance.dropped_events >= 201 - 20
    assert governance.dropped_events == 202
