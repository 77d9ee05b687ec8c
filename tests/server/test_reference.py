"""The OpenAPI document says what the server does, also where no model checks the request or builds the reply."""

import json
import re

import jsonschema

from openbox_governance.server import reference
from tests.serving import event, tool_start

POLICY = {
    "rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}],
    "redact": [{"find": ["email"], "in": ["tool_args"]}],
}


def schema_of(name):
    return reference.document()["components"]["schemas"][name]


def test_every_schema_is_valid_and_every_link_leads_somewhere(serving):
    schemas, page = reference.document()["components"]["schemas"], serving().get("/docs").text
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(reference.document()))) == schemas.keys()
    assert schemas.keys() <= set(re.findall(r'href="#([^"]+)"', page)) <= set(re.findall(r'id="([^"]+)"', page))


def test_an_event_needs_the_required_fields_and_no_other(serving):
    served, schema, whole = serving(), schema_of("EventBody"), event("WorkflowStarted")
    least = {name: whole[name] for name in schema["required"]}
    for name in least:
        reply = served.evaluate({other: value for other, value in least.items() if other != name})
        assert (reply.status_code, reply.json()["code"]) == (400, "bad_event"), name
    # Another SDK may give any of the rest a shape of its own.
    assert served.evaluate({name: [[1]] for name in schema["properties"]} | least).json()["verdict"] == "allow"


def test_verdicts_and_polls_hold_only_documented_fields(serving):
    served = serving(POLICY)
    verdicts = [served.evaluate(tool_start("send", {"to": "ada@example.com"}, activity_id="masked"))]
    ours = {"metadata": {"gates_again": "always"}}
    verdicts += [served.evaluate(tool_start("refund", {"n": n}, activity_id=str(n), **ours)) for n in range(3)]
    polls = [served.poll("run", "0")]
    for number, decision in enumerate(("approve", "reject")):
        served.post(f"/api/v1/approvals/{verdicts[number + 1].json()['approval_id']}/{decision}")
        polls.append(served.poll("run", str(number)))
    served.post("/api/v1/runs/run/stop")
    polls.append(served.poll("run", "2"))
    verdicts.append(served.evaluate(tool_start("late")))
    assert [poll.json()["action"] for poll in polls] == ["require_approval", "allow", "block", "halt"]
    for name, replies in (("VerdictReply", verdicts), ("PollReply", polls)):
        for reply in replies:
            jsonschema.validate(reply.json(), schema_of(name) | {"additionalProperties": False})
