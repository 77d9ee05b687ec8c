import asyncio
import json
import resource
import socket
import ssl
import time

import httpx
import pytest
from openbox_core.client import EvaluationClient

from openbox_governance.testing import FakeCore

EVALUATE, POLL = "/api/v1/governance/evaluate", "/api/v1/governance/approval"
VALIDATE = "/api/v1/auth/validate"
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Spares each client the loading of certificates.


def event(event_type, run="r", **fields):
    return {"event_type": event_type, "workflow_id": "w", "run_id": run, **fields}


def start(id="a", name="x", **fields):
    return event("ActivityStarted", activity_id=id, activity_type=name, **fields)


def done(id="a", name="x", **fields):
    return event("ActivityCompleted", activity_id=id, activity_type=name, **fields)


def hook(span="s", stage="started", kind="http_request"):
    return start(hook_trigger=True, spans=[{"span_id": span, "stage": stage, "hook_type": kind}])


OPEN, END = event("WorkflowStarted"), event("WorkflowCompleted")
IDS = {"workflow_id": "w", "run_id": "r", "activity_id": "a"}


@pytest.fixture
def http(fake_core):
    headers = {"Authorization": f"Bearer {fake_core.api_key}"}
    with httpx.Client(base_url=fake_core.url, headers=headers, verify=NO_TLS, trust_env=False) as client:
        yield client


@pytest.fixture
def send(http):
    return lambda body, path=EVALUATE, **options: http.post(path, json=body, **options).json()


def address(core):
    return "127.0.0.1", httpx.URL(core.url).port


async def test_the_base_client_validates_evaluates_and_polls(fake_core):
    fake_core.on(tool="x").approve()
    client = EvaluationClient(fake_core.options["api_url"], fake_core.options["api_key"])
    assert await client.avalidate_api_key()
    verdict = await client.aevaluate(start())
    assert verdict.verdict.requires_approval() and verdict.approval_id is None
    assert (await client.apoll_approval("w", "r", "a")).is_pending()
    approved = await client.apoll_approval("w", "r", "a")
    assert approved.allow_shaped and approved.approval_expiration_time and not approved.expired
    await client.aclose()
    assert (fake_core.events, fake_core.polls) == ([start()], [IDS, IDS])
    assert [request.path for request in fake_core.requests] == [VALIDATE, EVALUATE, POLL, POLL]
    assert fake_core.api_key not in repr(fake_core.requests)


def test_bad_requests_get_the_matching_error(fake_core, http, send):
    assert send(start(), headers={"Authorization": "Bearer obx_test_wrong"})["code"] == 401
    assert send(IDS, POLL)["code"] == 404
    assert send({}, "/elsewhere")["code"] == 404
    assert send([])["code"] == 400
    assert http.post(EVALUATE, content=b"{", headers={"Connection": "close"}).status_code == 400
    assert fake_core.events == [start()]
    with socket.create_connection(address(fake_core)) as raw:
        raw.sendall(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        assert b"send a Content-Length" in raw.recv(999)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, [0, 1, 2, 3, 4, 5]),
        ({"tool": "x"}, [1]),
        ({"model": True}, [5]),
        ({"tool": "x", "event": "ActivityCompleted"}, [4]),
        ({"event": "ActivityStarted"}, [1, 5]),
        ({"hook": "http_request"}, [2]),
        ({"tool": "x", "hook": True}, [2, 3]),
        ({"hook": False}, [0, 1, 4, 5]),
        ({"where": lambda e: "activity_id" not in e}, [0]),
    ],
)
def test_on_and_find_pick_the_same_events(fake_core, send, filters, expected):
    events = [OPEN, start(), hook(), hook("t", kind="db_query"), done(), start("m", "llm_call")]
    fake_core.on(**filters).block()
    assert [at for at, each in enumerate(events) if send(each)["verdict"] == "block"] == expected
    assert fake_core.find(**filters) == [events[at] for at in expected]


def test_a_rule_that_could_never_apply_is_refused(fake_core):
    for filters in ({"event": "Started"}, {"tool": "x", "model": True}, {"times": 0}):
        with pytest.raises(ValueError):
            fake_core.on(**filters)
    with pytest.raises(ValueError, match="counts from 1"):
        fake_core.on().approve(on_poll=0)


def test_the_latest_rule_wins_until_it_is_used_up_or_removed(fake_core, send):
    first = fake_core.on().block("first")
    fake_core.on(times=1).block("second")
    fake_core.on().delay(0.001)
    assert [send(start(id))["reason"] for id in "ab"] == ["second", "first"]
    first.remove()
    assert send(start("c")) == {"verdict": "allow"}


def test_a_repeat_gets_the_stored_verdict_and_a_hook_gets_its_own(fake_core, send):
    for each in (start(), hook(), hook(stage="completed"), hook("t")):
        fake_core.on().block(json.dumps(each))
        assert json.loads(send(each)["reason"]) == each
    assert json.loads(send(start())["reason"]) == start()
    assert json.loads(send(hook())["reason"]) == hook()


@pytest.mark.parametrize("ending", ["halt", "terminal", "polled halt"])
def test_an_ended_run_is_answered_with_halt_and_its_neighbour_is_not(fake_core, send, ending):
    fake_core.on(tool="x").halt()
    fake_core.on_poll().reply({"action": "halt"})
    send(*{"halt": [start()], "terminal": [END], "polled halt": [IDS, POLL]}[ending])
    assert send(done())["verdict"] == "halt"
    assert send(done(run="other"))["verdict"] == "allow"
    assert done() in fake_core.events


def test_redaction_mirrors_what_was_sent(fake_core, send):
    fake_core.on().redact("ann", "<NAME>")
    for sent, masked in [
        (start(activity_input=[{"ann": ["to ann", 1]}]), [{"ann": ["to <NAME>", 1]}]),
        (done(activity_input=["ann"], activity_output="ann!"), "<NAME>!"),
        (event("SignalReceived", signal_args=["ann"]), ["<NAME>"]),
    ]:
        assert send(sent)["guardrails_result"]["redacted_input"] == masked


def test_a_failed_guardrail_comes_with_allow(fake_core, send):
    fake_core.on().fail_guardrail("rude")
    result = {"validation_passed": False, "reasons": [{"reason": "rude"}]}
    assert send(start()) == {"verdict": "allow", "guardrails_result": result}


@pytest.mark.parametrize(
    ("decide", "second"),
    [
        (lambda rule: rule.reject("no", on_poll=2), ("block", "no", False)),
        (lambda rule: rule.expire(on_poll=2), ("require_approval", None, True)),
        (lambda rule: rule.keep_pending(), ("require_approval", None, False)),
    ],
)
def test_an_approval_ends_as_its_rule_says(fake_core, send, decide, second):
    decide(fake_core.on())
    send(start())
    client = EvaluationClient(fake_core.url, fake_core.api_key)
    assert client.poll_approval("w", "r", "a").is_pending()
    poll = client.poll_approval("w", "r", "a")
    client.close()
    assert (poll.action, poll.reason, poll.expired) == second


def test_every_route_can_send_a_raw_reply(fake_core, http, send):
    fake_core.on().reply(b"<html>", 429, {"Retry-After": "1"})
    fake_core.on_poll().reply(None)
    fake_core.on_validate(times=1).down()
    reply = http.post(EVALUATE, json=start())
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (429, b"<html>", "1")
    assert send(IDS, POLL) is None
    assert [http.get(VALIDATE).status_code for _ in "12"] == [503, 200]


def test_a_function_can_answer(fake_core, send):
    async def echo(sent):
        return {"verdict": "block", "reason": sent["activity_id"]}

    fake_core.on().answer(lambda sent: None)
    fake_core.on(tool="x").answer(echo)
    assert (send(OPEN)["verdict"], send(start())["reason"]) == ("allow", "a")


def test_a_broken_rule_fails_the_test_instead_of_passing_for_an_outage(fake_core, send):
    fake_core.on(where=lambda sent: sent["missing"]).block()
    assert send(start())["code"] == 500
    with pytest.raises(AssertionError, match="KeyError"):
        fake_core.close()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [("down", httpx.HTTPStatusError), ("reset", httpx.ReadError), ("hang", httpx.ReadTimeout)],
)
def test_a_retry_after_a_fault_is_not_a_second_event(fake_core, http, send, fault, raised):
    getattr(fake_core.on(event="ActivityCompleted", times=1), fault)()
    send(start())
    with pytest.raises(raised):
        http.post(EVALUATE, json=done(), timeout=0.2 if fault == "hang" else 5).raise_for_status()
    assert send(done())["verdict"] == "allow"
    fake_core.assert_closed()
    send(done())
    with pytest.raises(AssertionError, match="completed 2 times"):
        fake_core.assert_closed()


def test_a_reply_that_the_client_gave_up_on_is_not_an_acknowledgement(fake_core, send):
    fake_core.on().delay(0.4)
    with pytest.raises(httpx.ReadTimeout):
        send(END, timeout=0.02)
    send(END)
    fake_core.assert_closed()


def test_a_changed_event_is_not_a_retry(fake_core, send):
    fake_core.on(event="ActivityCompleted").down()
    for each in (start(), done(status="completed"), done(status="failed")):
        send(each)
    with pytest.raises(AssertionError, match="completed 2 times"):
        fake_core.assert_closed()


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        ([OPEN, start(), END], r"run r: activity a \(x\) was started but never completed"),
        ([OPEN, start(), done(run="other"), END], "run other: .* completed but never started"),
        ([OPEN, done(), start(), END], "completed before it started"),
        ([OPEN, start(), start(), done(), END], "started 2 times"),
        ([OPEN, start(), END, done()], "ActivityCompleted of activity a .* after the terminal"),
        ([OPEN, END, hook()], "after the terminal"),
        ([OPEN], "no terminal event"),
        ([OPEN, OPEN, END], "run r: was started 2 times"),
        ([OPEN, END, event("WorkflowFailed")], "2 terminal events"),
    ],
)
def test_assert_closed_names_what_is_wrong(fake_core, send, events, fault):
    for each in events:
        send(each)
    with pytest.raises(AssertionError, match=fault):
        fake_core.assert_closed()


def test_hooks_need_no_completion(fake_core, send):
    for each in (OPEN, start(), hook(), start("b"), done("b"), done(), END):
        send(each)
    fake_core.assert_closed()


def test_latency_holds_every_event_back(fake_core, send):
    fake_core.latency = 0.05
    before = time.monotonic()
    send(OPEN)
    assert time.monotonic() - before >= 0.049


async def test_two_thousand_requests_are_held_at_once():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4500), hard))
    barrier = asyncio.Barrier(2000)

    async def when_all_are_here(sent):
        await barrier.wait()
        return {"reason": sent["activity_id"]}

    async def ask(core, id):
        reader, writer = await asyncio.open_connection(*address(core))
        body = json.dumps(start(id))
        head = f"Authorization: Bearer {core.api_key}\r\nContent-Length: {len(body)}\r\nConnection: close"
        writer.write(f"POST {EVALUATE} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        reply = await reader.read()
        writer.close()
        return json.loads(reply.partition(b"\r\n\r\n")[2])["reason"]

    ids = [str(n) for n in range(2000)]
    with FakeCore() as core:
        core.on().answer(when_all_are_here)
        assert await asyncio.gather(*(ask(core, id) for id in ids)) == ids


def test_close_drops_open_connections():
    for _ in range(50):  # Each time races the accept.
        with FakeCore() as core:
            idle = socket.create_connection(address(core), timeout=5)
        with idle, pytest.raises(ConnectionError):
            if not idle.recv(1):
                raise ConnectionAbortedError
