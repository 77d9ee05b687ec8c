"""What goes through the typed values comes out as it went in."""

import dataclasses
import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import openbox_governance
from openbox_governance.protocol.additions import EventAdditions, VerdictAdditions, Wants
from openbox_governance.protocol.polls import ApprovalStatus, new_request, read_status, write_status
from openbox_governance.protocol.reading import read_event
from openbox_governance.protocol.verdicts import Verdict, read_verdict, write_verdict
from tests.serving import tool_start

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
WORDS = st.sampled_from(["", "a", "always", "not run", "model", "kind", "unknown", "ActivityStarted"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
DECLARED = st.sampled_from([field.name for field in dataclasses.fields(EventAdditions)])
FIELDS = st.sampled_from(["event_type", "activity_id", "activity_input", "hook_trigger", "spans", "signal_args", "x"])


@seeded
@given(st.dictionaries(FIELDS, JSON, max_size=3), st.dictionaries(DECLARED | WORDS, JSON, max_size=5))
def test_an_event_of_any_shape_keeps_every_field(fields, metadata):
    raw = tool_start("pay") | fields | {"metadata": metadata}
    assert read_event(raw).to_wire() == raw


def test_an_addition_of_the_wrong_type_means_nothing():
    wrong = {"resumes": 7, "opaque": [1], "gates_again": "never", "context": [], "in_tool": "no"}
    assert read_event(tool_start("pay", metadata=wrong)).additions == EventAdditions(other=wrong)


@seeded
@given(
    st.sampled_from(["allow", "require_approval", "block", "halt"]),
    st.none() | st.just("rule"),
    st.none() | st.just([{"to": "<EMAIL_ADDRESS>"}]),
    st.builds(
        VerdictAdditions,
        wants=st.builds(Wants, history=st.booleans(), operations=st.sampled_from([(), ("http", "db")])),
        approval_id=st.none() | st.just("1f"),
        await_completion=st.none() | st.just(True),
        recorded=JSON,
    ),
)
def test_a_verdict_is_the_same_embedded_through_the_server_and_after_a_pause(kind, rule_id, redacted, additions):
    verdict = Verdict(kind, "Why.", rule_id, redacted=redacted, additions=additions)
    for arrived in (
        read_verdict(write_verdict(verdict, read_event(tool_start("pay")))),
        Verdict.restored(verdict.saved()),
    ):
        assert arrived.additions.other.pop("rule_id") == rule_id
        assert arrived == verdict


def test_a_status_is_the_same_embedded_and_through_the_server():
    for status in (
        *(ApprovalStatus(state, "Why.") for state in ("pending", "approved", "rejected", "expired", "halted")),
        ApprovalStatus("approved", gate_again=True),
        ApprovalStatus("approved", edited={"amount": 5}, gate_again=True),
        ApprovalStatus("pending", asked_again=new_request("1f", "cap", "Too much.")),
    ):
        sent = dataclasses.replace(status, request_id="1f", expires_at="2999-01-01T00:00:00Z")
        assert read_status(write_status(sent)) == status


def test_only_the_protocol_knows_the_keys_of_an_event():
    root = Path(openbox_governance.__file__).parent
    keys = re.compile(r'"(metadata|activity_input|activity_output|signal_args|guardrails_result)"|\.payload\b')
    inner = ("run", "engine", "transport", "approvals", "audit", "authoring", "observe", "store")
    assert [
        path for name in inner for path in (root / name).rglob("*.py") if keys.search(path.read_text("utf-8"))
    ] == []
