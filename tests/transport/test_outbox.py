"""The outbox, against a fake policy server that fails in chosen ways."""

import asyncio
import random
import time
from types import SimpleNamespace

import pytest

from openbox_governance import Governance
from openbox_governance.background import Workers
from openbox_governance.errors import NoVerdict
from openbox_governance.protocol.reading import read_event
from openbox_governance.protocol.verdicts import Outage, Unanswered
from openbox_governance.testing.events import is_late
from openbox_governance.transport.embedded import EmbeddedTransport
from openbox_governance.transport.outbox import Outbox
from tests.serving import until

LONG = "x" * 20_000


@pytest.fixture
def build(fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)
    monkeypatch.setattr("openbox_governance.transport.sender.FIRST_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr("openbox_governance.transport.sender.LONGEST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr("openbox_governance.transport.sender.RETRY_AT_CLOSE_SECONDS", 20)
    built = []

    def build(**options):
        built.append(Governance(**fake_core.options, instrument=False, **options))
        return built[-1]

    yield build
    for governance in built:
        governance.close()


def call(governance, name="pay", result="done"):
    with governance.activity(name, {"amount": 5}) as activity:
        activity.result = result


def accepted(core, event_type):
    return [each.event for each in core._arrivals if each.acknowledged and each.event["event_type"] == event_type]


def test_a_run_ends_during_an_outage_and_its_record_catches_up(build, fake_core):
    governance = build()
    with governance.activity("pay") as activity:
        outage = fake_core.on().down()
        activity.result = "paid"
    until(lambda: len(fake_core.find(event="ActivityCompleted")) > 12)
    assert not fake_core.find(event="WorkflowCompleted")
    outage.remove()
    until(lambda: accepted(fake_core, "WorkflowCompleted"))
    assert [event["activity_output"] for event in accepted(fake_core, "ActivityCompleted")] == ["paid"]
    assert governance.dropped_events == 0
    fake_core.assert_closed()


def test_close_delivers_through_an_outage_that_ends_in_time(build, fake_core):
    governance = build()
    with governance.activity("pay"):
        fake_core.on(times=40).down()
    governance.close()
    assert governance.dropped_events == 0
    fake_core.assert_closed()


@pytest.mark.parametrize("fault", ["down", "hang"])
def test_close_gives_up_at_its_time_limit_and_counts_what_is_lost(build, fake_core, fault):
    governance = build(timeout_seconds=0.5)
    with governance.activity("pay"):
        getattr(fake_core.on(), fault)()
    governance.close()
    assert governance.dropped_events == 2


@pytest.mark.parametrize(("mode", "mark"), [("fail_closed", "refused"), ("fail_open", "unchecked")])
def test_a_gate_with_no_verdict_is_recorded_later_with_what_became_of_it(build, fake_core, mode, mark):
    governance = build(on_api_error=mode)
    call(governance, "before")
    outage = fake_core.on().down()
    if mode == "fail_open":
        call(governance)
    else:
        with pytest.raises(NoVerdict):
            call(governance)
    outage.remove()
    governance.close()
    (late,) = filter(is_late, accepted(fake_core, "ActivityStarted"))
    assert late["activity_input"][0] == {"amount": 5}
    assert {"refused", "unchecked"} & late["metadata"].keys() == {mark}
    fake_core.assert_closed()


@pytest.mark.parametrize("status", [400, 401, 404, 413])
def test_what_is_refused_for_good_is_counted_and_blocks_nothing(build, fake_core, status):
    governance = build()
    fake_core.on(event="ActivityCompleted").reply({}, status)
    call(governance)
    until(lambda: accepted(fake_core, "WorkflowCompleted"))
    assert (governance.dropped_events, len(fake_core.find(event="ActivityCompleted"))) == (1, 1)


def test_a_completion_that_is_too_large_for_the_server_is_sent_without_its_content(build, fake_core):
    governance = build()
    fake_core.on(where=lambda event: event.get("activity_output") == LONG).reply({}, 413)
    call(governance, result=LONG)
    governance.close()
    (completion,) = accepted(fake_core, "ActivityCompleted")
    assert ("activity_output" in completion, completion["status"]) == (False, "completed")
    assert (completion["metadata"]["clipped"], governance.dropped_events) == ("it could not be recorded whole", 0)


@pytest.mark.parametrize(("status", "suspicion", "is_dropped"), [(500, 600, True), (503, 600, False), (503, 0, True)])
def test_an_event_that_alone_fails_is_given_up_on(build, fake_core, monkeypatch, status, suspicion, is_dropped):
    monkeypatch.setattr("openbox_governance.transport.sender._SUSPICION_SECONDS", suspicion)
    governance = build()
    poison = fake_core.on(tool="poison", event="ActivityCompleted").reply({}, status)
    call(governance, "poison")
    for _ in range(12):
        call(governance, "other")
        tries = len(fake_core.find(tool="poison", event="ActivityCompleted"))
        until(
            lambda tries=tries: (
                governance.dropped_events or len(fake_core.find(tool="poison", event="ActivityCompleted")) > tries + 4
            )
        )
    assert governance.dropped_events == is_dropped
    poison.remove()
    until(lambda: len(accepted(fake_core, "WorkflowCompleted")) == 13)


def test_a_500_for_everything_is_an_outage_however_long_it_lasts(build, fake_core):
    governance = build()
    with governance.activity("pay"):
        outage = fake_core.on().reply({}, 500)
    until(lambda: len(fake_core.events) > 80)
    outage.remove()
    governance.close()
    assert governance.dropped_events == 0


@pytest.mark.parametrize(("bound", "value", "whole"), [("MAX_BYTES", 70_000, 3), ("MAX_WHOLE", 4, 4)])
def test_a_filling_outbox_clips_before_it_drops(build, fake_core, monkeypatch, bound, value, whole):
    monkeypatch.setattr(f"openbox_governance.transport.backlog.{bound}", value)
    monkeypatch.setattr("openbox_governance.transport.backlog.MAX_QUEUED", 8)
    governance = build()
    with governance.run_scope():
        call(governance, "before")
        until(lambda: not governance._kernel.outbox._backlog)
        outage = fake_core.on(event="ActivityCompleted").down()
        for _ in range(10):
            call(governance, result=LONG)
    assert governance.dropped_events == 2
    outage.remove()
    governance.close()
    kept = accepted(fake_core, "ActivityCompleted")[1:]
    assert sorted("clipped" in event.get("metadata", {}) for event in kept) == [False] * whole + [True] * (8 - whole)
    assert len(accepted(fake_core, "WorkflowCompleted")) == 1
    assert (len(governance._kernel.outbox._backlog), governance._kernel.outbox._backlog._bytes) == (0, 0)


def test_a_sub_agent_is_not_judged_before_its_parent_is_known(build, fake_core):
    governance = build()
    outage = fake_core.on(where=lambda event: "parent_workflow_id" not in event and "activity_id" not in event).down()
    with pytest.raises(NoVerdict, match="503"), governance.run_scope(), governance.run_scope():
        call(governance)
    assert not fake_core.find(tool="pay")
    outage.remove()


def test_a_gate_does_not_overtake_a_start_that_was_dropped_for_want_of_room(build, fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.backlog.MAX_QUEUED", 0)
    with pytest.raises(NoVerdict, match="must follow was dropped"):
        call(build())
    assert fake_core.events == []


def test_a_long_backlog_does_not_hammer_a_server_that_is_down(build, fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._ATTEMPTS", 1)
    governance = build()
    call(governance)
    outage = fake_core.on().down()
    outbox = governance._kernel.outbox
    for number in range(100):
        outbox.tell(read_event({"run_id": f"run {number}"}))
    until(lambda: len(outbox._sender._resting) >= 95)
    before = len(fake_core.events)
    time.sleep(0.5)
    assert len(fake_core.events) - before < 100  # with no spreading, each would be tried 25 times
    outage.remove()


def test_a_backlog_does_not_swamp_a_slow_server_that_has_come_back(build, fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._ATTEMPTS", 1)
    outbox, working, most = build(timeout_seconds=1.6)._kernel.outbox, set(), []

    async def slowly(event):
        working.add(event["run_id"])
        most.append(len(working))
        await asyncio.sleep(0.21)
        working.discard(event["run_id"])

    fake_core.on().answer(slowly)
    outage = fake_core.on().down()
    sent = [outbox.tell(read_event({"run_id": f"run {number}"})) for number in range(12)]
    until(lambda: all(each.fault for each in sent))
    outage.remove()
    assert {each.result(60).kind for each in sent} == {"allow"}
    assert max(most) <= 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", ["fail_closed", "fail_open"])
def test_whatever_fails_for_a_while_the_record_ends_whole_and_in_order(build, fake_core, seed, mode):
    rng, governance, ran = random.Random(seed), build(on_api_error=mode), 0
    call(governance, "before")
    for _ in range(6):
        try:
            with governance.run_scope():
                for _ in range(4):
                    # Under `fail_open` a gate may overtake its run's start, which the closure check allows.
                    fault = fake_core.on(times=rng.choice([1, 4, 9, 20]))
                    rng.choice([fault.down, fault.reset, fault.remove])()
                    call(governance)
                    ran += 1
        except NoVerdict:
            pass
    governance.close()
    fake_core.assert_closed()
    completed = [event for event in accepted(fake_core, "ActivityCompleted") if event["status"] == "completed"]
    assert (len(completed), governance.dropped_events) == (ran + 1, 0)


def test_a_failing_embedded_engine_is_never_an_outage():
    def evaluate(event, is_retry=False):
        raise TimeoutError

    engine = SimpleNamespace(evaluate=evaluate, close=lambda: None, after_fork=lambda: None)
    outbox = Outbox(EmbeddedTransport(engine, Workers("test"), 30, "here", is_local=True), 30)
    with pytest.raises(Unanswered, match="TimeoutError") as raised:
        outbox.ask(read_event({})).result()
    outbox.close()
    assert not isinstance(raised.value, Outage)
