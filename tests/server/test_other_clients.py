"""OpenBox clients other than ours, by the shapes of their events."""

import uuid

import pytest

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.audit import Filter
from openbox_governance.audit.export import as_csv, export_rows
from openbox_governance.authoring.replay import replay
from openbox_governance.policy import load_policy
from openbox_governance.protocol.verdicts import read_verdict
from openbox_governance.server.console.pages import run_link
from tests.authoring.recording import command
from tests.browsing import Visitor
from tests.serving import event, tool_start

POLICY = {
    "budgets": {"cost_usd": 5},
    "prices": {"house": {"input": 1, "output": 1}},
    "rules": [
        {"id": "prompt", "event": "prompt", "when": 'prompt.contains("secret")', "verdict": "block"},
        {"id": "reply", "event": "reply", "when": 'reply.contains("secret")', "verdict": "block"},
        {"id": "result", "event": "tool_result", "when": 'result == "secret"', "verdict": "block"},
    ],
    "redact": [{"find": ["email"], "in": ["prompt", "tool_args", "tool_result"]}],
}
CAVEAT = "not known to apply it"
sqlite = pytest.mark.only_on("sqlite", "it is not about the store")


@pytest.fixture
def served(serving):
    return serving(POLICY)


def completion(name, run_id="run", **fields):
    return event("ActivityCompleted", run_id, activity_id="call", activity_type=name, status="completed", **fields)


def test_a_model_call_is_judged_under_its_other_names(served):
    span = {"span_id": "1", "stage": "started", "hook_type": "function_call", "semantic_type": "llm_completion"}
    shapes = [
        ("prompt", tool_start("PromptSubmission", {"prompt": "a secret"})),
        ("prompt", tool_start("PromptSubmission", {"messages": [{"content": "a secret"}]})),
        ("prompt", tool_start("llm_call", {"messages": [{"content": "a secret"}]})),
        ("prompt", tool_start("PromptSubmission", prompt="a secret")),
        ("prompt", tool_start("PromptSubmission", {"prompt": "a secret"}, hook_trigger=True, spans=[span])),
        ("reply", completion("LLMCompleted", completion="a secret")),
        ("reply", completion("LLMCompleted", activity_output={"response": "a secret"})),
        ("reply", completion("LLMCompleted", activity_input=[{"response": "a secret"}])),
        ("reply", completion("llm_call", result="generations=[[ChatGeneration(text='a secret')]]")),
    ]
    for number, (rule_id, sent) in enumerate(shapes):
        verdict = served.evaluate(sent | {"run_id": f"run {number}"}).json()
        assert (verdict["verdict"], verdict["policy_id"]) == ("block", rule_id), sent
    assert not [each for each in replay(load_policy(POLICY), served.store, Filter()) if each.differs]


@pytest.mark.parametrize(("usage", "verdict"), [({"input_tokens": 3, "output_tokens": 2}, "allow"), ({}, "halt")])
def test_its_usage_counts_against_a_budget(served, caplog, usage, verdict):
    masked = served.evaluate(tool_start("PromptSubmission", {"prompt": "I am kim@example.com"})).json()
    assert masked["guardrails_result"]["redacted_input"] == [{"prompt": "I am <EMAIL_ADDRESS>"}]
    served.evaluate(completion("LLMCompleted", model="house", **usage))
    assert served.evaluate(tool_start("pay", activity_id="next")).json()["verdict"] == verdict
    assert ("did not report" in caplog.text) == (not usage)


@sqlite
@pytest.mark.parametrize("name", ["PromptSubmission", "LLMCompleted", "llm_call"])
def test_our_tool_with_the_name_of_a_model_call_is_a_tool(served, name):
    with Governance(**served.options) as governance, pytest.raises(GovernanceBlockedError) as refused:  # noqa: SIM117
        with governance.activity(name, {"prompt": "a secret"}) as call:
            call.result = "secret"
    assert refused.value.rule_id == "result"


@sqlite
def test_a_verdict_has_what_the_protocol_requires(served):
    sent = tool_start("PromptSubmission", {"prompt": "a secret"})
    others = (tool_start("look", activity_id="2"), event("WorkflowCompleted"), tool_start("late", activity_id="3"))
    first, again, *rest = (served.evaluate(each).json() for each in (sent, sent | {"attempt": 2}, *others))
    assert first == again
    assert len({uuid.UUID(each["governance_event_id"]) for each in (first, *rest)}) == 4
    for verdict, kind in zip((first, *rest), ("block", "allow", "allow", "halt"), strict=True):
        assert (verdict["action"], verdict["risk_score"], verdict["fallback_used"]) == (kind, 0, False)
        assert (read_verdict(verdict).kind, read_verdict(verdict).unchecked) == (kind, False)


@sqlite
def test_the_root_is_a_health_check_except_in_a_browser(served):
    health = served.get("/", None)
    assert (health.status_code, health.text) == (200, "hello world")
    for headers in ({"accept": "text/html,*/*"}, {"x-shown": ""}):
        assert served.get("/", None, headers=headers).status_code == 401


@sqlite
def test_the_record_says_when_a_mask_may_not_have_been_applied(served, store_address):
    served.evaluate(tool_start("mail", {"to": "kim@example.com"}))
    served.evaluate(completion("mail", result="Sent to kim@example.com"))
    served.evaluate(tool_start("look", {"at": "nothing"}, activity_id="2"))
    with Governance(**served.options) as governance, governance.activity("ours", {"to": "kim@example.com"}) as call:
        call.result = "Sent to kim@example.com"
    rows = list(export_rows(served.store, Filter()))
    assert [(row["kind"], row["name"]) for row in rows if row["caveats"]] == [("tool", "mail"), ("tool_result", "mail")]
    assert "".join(as_csv(rows)).count(CAVEAT) == 2
    assert command("runs", "show", "run", "--store", store_address).out.count(CAVEAT) == 2
    assert Visitor(served, "auditor").read(run_link("run")).count(CAVEAT) == 2
