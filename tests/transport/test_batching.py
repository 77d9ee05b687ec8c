"""Events that share a request to our own server."""

import asyncio
import base64
import random

import pytest

from openbox_governance.blocking import settled
from openbox_governance.errors import Blocked, NoVerdict
from openbox_governance.protocol.batches import BATCH_PATH, MAX_BYTES, MAX_EVENTS
from openbox_governance.protocol.reading import read_event
from openbox_governance.protocol.verdicts import Outage
from openbox_governance.server.rate_limit import RateLimit
from openbox_governance.transport.base import Attempt
from openbox_governance.transport.client import RemoteClient
from openbox_governance.transport.http import HttpTransport
from tests.serving import event, tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "tests/server/test_batch_commits.py has what depends on the store")

POLICY = {"rules": [{"id": "no", "tool": "wipe", "verdict": "block"}]}


@pytest.fixture
def patient(monkeypatch):
    """No event leaves because its time is up, so what shares a request does not depend on the machine's speed."""
    monkeypatch.setattr("openbox_governance.transport.batching.LINGER_SECONDS", 60)


@pytest.fixture
def connected(serving, agent, wire):
    def connected(served=None, **options):
        served = served or serving(POLICY)
        governance = agent(served, **options)
        asyncio.run(governance.validate_key())
        wire.requests.clear()
        return served, governance

    return connected


def call(governance, name="pay", result="done"):
    with governance.activity(name, {"amount": 5}) as activity:
        activity.result = result


def run_of(governance, calls=2, result="done"):
    with governance.run_scope() as run:
        for _ in range(calls):
            call(governance, result=result)
    return run.run_id


def whole(calls):
    return ["run_started", *["tool", "tool_result"] * calls, "run_ended"]


def kinds(rows):
    return [row.kind for row in rows]


def test_a_run_makes_one_request_for_each_gate_and_one_to_end(connected, wire, patient, recorded):
    served, governance = connected()
    run_id = run_of(governance, 3)
    assert [(name, len(events)) for name, events in wire.requests] == [("batch", 2)] * 4
    assert kinds(recorded(served, run_id)) == whole(3)
    counted = served.get("/metrics").text
    assert 'openbox_verdicts_total{event="tool_result",identity="agent",rule="",verdict="allow"} 3.0' in counted


def test_each_event_of_a_batch_gets_its_own_verdict(connected, wire, patient):
    _, governance = connected()
    with pytest.raises(Blocked), governance.run_scope():
        call(governance)
        call(governance, "wipe")
    assert not wire.sent("evaluate")


def test_a_completion_goes_though_no_gate_follows(connected, recorded):
    served, governance = connected()
    with governance.run_scope() as run:
        call(governance)
        until(lambda: "tool_result" in kinds(recorded(served, run.run_id)))


def test_a_hosted_server_gets_plain_requests_and_nothing_is_held_back(fake_core, agent, wire, patient):
    governance = agent(fake_core)
    with governance.run_scope():
        call(governance)
        until(lambda: fake_core.find(event="ActivityCompleted"))
    assert {name for name, _ in wire.requests} == {"evaluate"}


@pytest.mark.parametrize("fault", ["older", 403, 413, 200])
def test_a_replica_or_gateway_that_takes_no_batch_gets_plain_requests(connected, wire, patient, recorded, fault):
    served, governance = connected()
    wire.fault = lambda name, _: fault if name == "batch" else None
    run_id = run_of(governance)
    governance.close()
    assert sorted(kinds(recorded(served, run_id))) == sorted(whole(2))
    assert len(wire.sent("batch")) == 1
    assert governance.dropped_events == 0


def test_a_batch_that_fails_alone_is_no_outage_under_fail_open(connected, wire):
    _, governance = connected(on_api_error="fail_open")
    wire.fault = lambda name, _: 502 if name == "batch" else None
    with pytest.raises(Blocked), governance.run_scope():
        call(governance)
        call(governance, "wipe")


def test_a_batch_whose_reply_is_lost_is_recorded_once(connected, wire, patient, recorded):
    served, governance = connected(decide="local")
    wire.fault = lambda name, _: "lost" if name == "batch" else None
    run_id = run_of(governance)
    governance.close()
    assert kinds(recorded(served, run_id)) == whole(2)
    assert governance.dropped_events == 0


def test_a_gate_in_a_batch_that_hangs_ends_in_its_time_and_is_recorded_as_refused(connected, recorded):
    served, governance = connected(timeout_seconds=0.3)
    with served.store.write(), pytest.raises(NoVerdict), governance.run_scope() as run:
        call(governance)
    until(lambda: "run_ended" in kinds(recorded(served, run.run_id)))
    rows = recorded(served, run.run_id)
    assert kinds(rows) == whole(1)
    assert rows[2].body["event"]["metadata"]["outcome"] == "not run"


def test_one_bad_event_fails_no_other(connected, wire, patient, recorded):
    served, governance = connected()
    outbox = governance._kernel.outbox
    told = [outbox.tell(read_event(tool_start("pay", activity_id=name))) for name in ("a", "", "c")]
    assert outbox.ask(read_event(tool_start("wipe", activity_id="d"))).result(10).kind == "block"
    governance.close()
    assert [each.exception() is None for each in told] == [True, False, True]
    assert sorted(row.event_key for row in recorded(served)) == ["start a", "start c", "start d"]
    assert governance.dropped_events == 1


def test_a_long_event_goes_alone_and_whole(connected, wire, recorded):
    served, governance = connected()
    run_id = run_of(governance, result="x" * MAX_BYTES)
    governance.close()
    results = [row.body["event"]["activity_output"] for row in recorded(served, run_id) if row.kind == "tool_result"]
    assert results == ["x" * MAX_BYTES] * 2
    assert all(len(str(events)) < MAX_BYTES for events in wire.sent("batch"))


@pytest.mark.parametrize("seed", range(3))
def test_a_backlog_drains_in_batches_in_order_and_once_through_faults(connected, wire, recorded, seed):
    served, governance = connected()
    outbox, chance = governance._kernel.outbox, random.Random(seed)
    wire.fault = lambda *_: "down"
    expected, last = {run: [] for run in "abc"}, {}
    for number in range(150):
        run = chance.choice("abc")
        start = tool_start("pay", {"text": "x" * chance.choice([1, 1, 1, 3000])}, run, str(number))
        last[run] = [outbox.tell(read_event(start), last.get(run, ()))]
        expected[run].append(f"start {number}")
    faults = chance.choices(["down", "lost", 500, 429, None, None], k=12)
    wire.requests.clear()
    wire.fault = lambda *_: faults.pop() if faults else None
    until(lambda: all(sent.done() for (sent,) in last.values()))
    assert {run: [row.event_key for row in recorded(served, run)] for run in expected} == expected
    assert len(wire.requests) < 50
    assert governance.dropped_events == 0


def test_a_batch_is_signed(connected, wire, patient):
    identity = {"agent_did": "did:aip:12345678-1234-4234-8234-123456789abc"}
    _, governance = connected(**identity, agent_private_key=base64.b64encode(bytes(range(32))).decode())
    run_of(governance, 1)
    assert len(wire.sent("batch")) == 2
    assert len({headers["x-openbox-agent-signature"] for headers in wire.headers[-2:]}) == 2


def test_each_event_of_a_batch_counts_towards_the_rate_limit(serving):
    served = serving(rate_limit=RateLimit("3/h"))
    batch = {"events": [tool_start("pay", activity_id=name) for name in "abcde"]}
    assert len(served.post(BATCH_PATH, "agent", json=batch).json()["verdicts"]) == 3
    assert served.post(BATCH_PATH, "agent", json=batch).status_code == 429


def test_the_route_stops_at_an_event_that_it_cannot_judge_and_refuses_what_is_no_batch(serving, recorded):
    served = serving()
    served.evaluate(event("WorkflowStarted", "theirs"), served.new_key("other", "agent"))
    for bad in (tool_start("pay", run_id="theirs"), {}, 7):
        reply = served.post(BATCH_PATH, "agent", json={"events": [event("WorkflowStarted"), bad, tool_start("pay")]})
        assert len(reply.json()["verdicts"]) == 1
    assert kinds(recorded(served)) == ["run_started"]
    for events in (None, [], {"a": 1}, [{}] * (MAX_EVENTS + 1)):
        assert served.post(BATCH_PATH, "agent", json={"events": events}).status_code == 400
    assert served.post(BATCH_PATH, "agent", json={"events": [{"a": "x" * MAX_BYTES}]}).status_code == 413


def test_a_verdict_that_comes_after_its_gate_went_ahead_does_not_hide_that(connected, patient, recorded, monkeypatch):
    served, governance = connected(on_api_error="fail_open", timeout_seconds=0.2)
    outbox, evaluate_batch = governance._kernel.outbox, HttpTransport.evaluate_batch

    async def slow(self, events, attempt):
        verdicts = await evaluate_batch(self, events, Attempt(attempt.deadline + 30))
        await settled(outbox.queued("run")[-1])
        return verdicts

    async def unanswered(self, event):
        return await (evaluate(self, event) if event.additions.late else asyncio.Future())

    evaluate = RemoteClient.evaluate
    monkeypatch.setattr(HttpTransport, "evaluate_batch", slow)
    monkeypatch.setattr(RemoteClient, "evaluate", unanswered)
    gate = outbox.ask(read_event(tool_start("wipe")), [outbox.tell(read_event(event("WorkflowStarted")))])
    assert isinstance(gate.exception(10), Outage)
    gate.landed.result(10)
    assert [row.body.get("unchecked") for row in recorded(served) if row.kind == "tool"] == [None, True]
