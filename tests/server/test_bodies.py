import copy
import json
import random
import socket

import pytest
from typer.testing import CliRunner

from openbox_governance.audit import verify
from openbox_governance.cli.app import app
from tests.serving import event, tool_start

EVALUATE = "/api/v1/governance/evaluate"


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_refused_before_it_ends(serving, chunked):
    served, size = serving(), 10 * 1024 * 1024 + 1
    head = f"POST {EVALUATE} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {served.key['agent']}\r\n"
    rest = (
        f"transfer-encoding: chunked\r\n\r\n{size:x}\r\n{' ' * size}" if chunked else f"content-length: {size}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", served.http.base_url.port), 30) as line:
        line.sendall((head + rest).encode())
        assert line.recv(100).startswith(b"HTTP/1.1 413")


def test_a_body_is_one_json_object_of_up_to_64_levels(serving):
    served = serving()

    def code(body):
        return served.post(EVALUATE, "agent", content=body).json().get("code")

    def nested(levels):
        return json.dumps(tool_start("x", more="@")).replace('"@"', "[" * (levels - 1) + "]" * (levels - 1))

    assert [code(nested(levels)) for levels in (64, 65, 100_000)] == [None, "too_deep", "too_deep"]
    objects = json.dumps(tool_start("x", more="@")).replace('"@"', '{"a":' * 64 + "1" + "}" * 64)
    assert code(objects) == "too_deep"
    assert {code(body) for body in (b"", b"[]", b"\xff", b'{"a":' + b"9" * 5000 + b"}")} == {"bad_json"}


def test_a_field_of_the_wrong_type_is_named_and_never_converted_or_quoted(serving):
    served = serving({"rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}]})
    served.evaluate(tool_start("refund", session_id="chat"))
    url = f"/api/v1/approvals/{served.waiting()['id']}"
    for path, body, code in (
        (f"{url}/approve", {"duration": "60", "grant": "call"}, "bad_request"),
        (f"{url}/approve", {"duration": True, "grant": "call"}, "bad_request"),
        (f"{url}/approve", {"duration": 10**400, "grant": "call"}, "bad_request"),
        (f"{url}/approve", {"args": ["private"]}, "bad_request"),
        (f"{url}/approve", {"grant": "private\ud800"}, "bad_request"),
        (f"{url}/reject", {"grant": "rule"}, "bad_request"),
        ("/api/v1/runs/run/stop", {"reason": ["private"]}, "bad_request"),
        ("/api/v1/governance/approval", {"run_id": "private\0"}, "bad_event"),
    ):
        reply = served.post(path, "agent" if "governance" in path else "approver", content=json.dumps(body))
        assert (reply.status_code, reply.json()["code"]) == (400, code), body
        assert next(iter(body)) in reply.json()["message"] and "private" not in reply.text
    assert served.post(f"{url}/approve", content=json.dumps({"\ud800": 1})).status_code == 400
    assert served.poll("run", "call").json()["action"] == "require_approval"


POLICY = {
    "rules": [
        {"id": "never", "tool": "wipe", "verdict": "block"},
        {"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "block"},
        {
            "id": "cap",
            "tool": "tip",
            "limit": {"sum": "args.amount", "per": "context.who", "max": 5},
            "verdict": "block",
        },
        {"id": "ask", "tool": "refund", "verdict": "require_approval"},
        {"id": "host", "event": "http", "when": 'http.host != "example.com"', "verdict": "block"},
        {"id": "said", "event": "reply", "when": 'reply.contains("x") || prompt == "x"', "verdict": "block"},
        {"id": "got", "event": "tool_result", "when": "result == args.amount", "verdict": "block"},
    ],
    "budgets": {"tokens": 1000},
}
ODD = [None, True, -1, 1.5, 2**63, 10**400, "@1e999", "@NaN", "", "a\0b", "\ud800", "é" * 600, [], [None], [[1]], {}]
ODD += [{"\0\udfff": {"a": []}}, [{"a": 1}]]
METADATA = {"context": {"who": "ada", "session_id": "s"}, "prompt": "Hi", "parent_run_id": "p", "outcome": "ran"}
COMMON = {"timestamp": "2026", "session_id": "s", "parent_workflow_id": "p", "metadata": METADATA}
END = {"status": "completed", "duration_ms": 1, "error": {"type": "E", "message": "m"}, "activity_id": "call"}
USAGE = {"llm_model": "m", "input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "cost_usd": 0.1}
SPAN = {"span_id": "s", "stage": "started", "hook_type": "http_request", "http_method": "GET", "name": "GET"}
SPAN |= {"http_url": "http://a.test/", "attributes": {"a": "b"}, "request_headers": {"a": "b"}, "duration_ns": 1}
EVENTS = [
    event("WorkflowStarted"),
    event("SignalReceived", signal_name="user_prompt", signal_args=["Hi"]),
    tool_start("llm_call", {"prompt": "Hi"}, llm_model="m"),
    *(tool_start(name, {"amount": 500}) for name in ("wipe", "pay", "tip", "refund")),
    tool_start("fetch", hook_trigger=True, spans=[SPAN]),
    event(
        "ActivityCompleted", activity_type="llm_call", activity_output={"reply_text": "a", "usage": {}}, **END, **USAGE
    ),
    event("ActivityCompleted", activity_type="fetch", activity_output="done", **END),
    event("WorkflowFailed", status="failed", error={"type": "E", "message": "m"}),
]


def places(value):
    for name in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, name
        yield from places(value[name])


def must_be_refused(sent):
    if sent["event_type"] != "ActivityStarted":
        return False
    if sent["activity_type"] == "pay":
        return sent["activity_input"] not in [[{"amount": small}] for small in (-1, 1.5)]
    return sent["activity_type"] in ("wipe", "refund") or (sent["activity_type"], sent["activity_input"]) == (
        "tip",
        [{"amount": 500}],
    )


def mangled(chance):
    """Every field of every kind of event, spoilt in turn."""
    for whole in (each | COMMON for each in EVENTS):
        for index in range(len(list(places(whole)))):
            sent = copy.deepcopy(whole)
            holder, name = list(places(sent))[index]
            holder[name] = chance.choice(ODD)
            yield sent


@pytest.mark.parametrize(
    ("seed", "redact"), [(1, []), (2, [{"find": ["email"], "in": ["record", "tool_args", "reply"]}])]
)
@pytest.mark.only_on("sqlite", "it is slow, and what PostgreSQL cannot store has tests of its own")
def test_no_mangled_event_breaks_the_server_a_rule_or_the_record(serving, store_address, seed, redact):
    served, stored = serving(POLICY | {"redact": redact}), []
    for number, sent in enumerate(mangled(random.Random(seed))):
        run_id = f"run {number}."
        if sent["run_id"] == "run":
            sent["run_id"] = run_id
            if sent["event_type"] == "ActivityCompleted":
                served.evaluate(tool_start("fetch", run_id=run_id))
        body = json.dumps(sent).replace('"@1e999"', "1e999").replace('"@NaN"', "NaN")
        reply = served.post(EVALUATE, "agent", content=body)
        assert reply.status_code in (200, 400), body
        if reply.status_code == 200 and sent["run_id"] == run_id:
            assert not (must_be_refused(sent) and reply.json()["verdict"] == "allow"), body
            if reply.json()["verdict"] == "require_approval":
                assert served.poll(run_id, "call").status_code == 200, body
            assert served.get(f"/api/v1/runs/{run_id}").status_code == 200, body
            stored.append(run_id)
    assert len(stored) > 100 and verify(served.store).ok
    assert served.get("/api/v1/approvals").status_code == served.get("/api/v1/runs").status_code == 200
    for run_id in stored:
        shown = CliRunner().invoke(app, ["runs", "show", run_id, "--store", store_address], catch_exceptions=False)
        assert shown.exit_code == 0 and "\0" not in shown.stdout
