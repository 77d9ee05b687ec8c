"""A mask in an agent's own file must not get a call past the base."""

import pytest

from openbox_governance.engine import freezing
from tests.engine.test_layers import OWNER, call, layered
from tests.serving import event, tool_start

pytestmark = pytest.mark.only_on("sqlite", "it is not about the store")
OTHER_SDK = {"sdk_version": "1.0.0"}


def masks(pattern, place="record"):
    return {"redact": [{"find": [{"name": "hidden", "pattern": pattern}], "in": [place]}]}


def rule(when, verdict="block", **more):
    return {"rules": [{"id": "base", "when": when, "verdict": verdict, **more}]}


def test_a_rule_sees_the_agents_real_name(store):
    engine = layered(store, rule("agent == 'Support'"), masks("Supp"))
    assert call(engine) == ("block", "base")


@pytest.mark.parametrize("verdict", ["block", "require_approval"])
def test_the_base_also_judges_the_arguments_that_the_mask_leaves_for_the_tool(store, verdict):
    engine = layered(store, rule("!args.flags.contains('--dry-run')", verdict), masks("--dry-[a-z]+ now", "tool_args"))
    assert call(engine, args={"flags": "--dry-run"}) == ("allow", None)
    assert call(engine, args={"flags": "--dry-run now"}, name="masked") == (verdict, "base")


def test_a_masked_call_is_counted_once_and_its_placeholder_needs_no_voucher(store):
    cap = {"id": "cap", "limit": {"max": 2}, "verdict": "block"}
    base = {"rules": [cap, {"id": "stranger", "when": "!vouched(args.to)", "verdict": "block"}]}
    engine = layered(store, base, masks("bob", "tool_args"))
    engine.evaluate(event("SignalReceived", OWNER, signal_name="user_prompt", signal_args=["Pay bob"]), OWNER)
    found = [call(engine, args={"to": to}, name=f"call {n}")[1] for n, to in enumerate(["bob", "eve", "bob", "bob"])]
    assert found == [None, "stranger", None, "cap"]


@pytest.mark.parametrize(("prompt", "expected"), [("It is secret", "block"), ("It is fine", "allow")])
def test_a_prompt_that_only_the_record_has_is_not_taken_for_the_real_one(store, prompt, expected):
    engine = layered(store, rule("prompt.contains('secret')"), masks("secret"))
    engine.evaluate(event("SignalReceived", OWNER, signal_name="user_prompt", signal_args=[prompt], **OTHER_SDK), OWNER)
    verdict = engine.evaluate(tool_start("pay", {}, OWNER, **OTHER_SDK), OWNER)
    assert verdict["verdict"] == expected
    assert ("own file masks" in verdict["reason"]) == (expected == "block")


@pytest.mark.parametrize(("path", "expected"), [("/secret", "block"), ("/ann@example.com", "allow")])
def test_arguments_that_only_the_record_has_are_not_taken_for_the_real_ones(store, path, expected):
    base = rule("args.path == '/secret'", event="tool_result") | {"redact": [{"find": ["email"], "in": ["record"]}]}
    engine = layered(store, base, masks("secret"))
    assert call(engine, "read", {"path": path}, **OTHER_SDK)[0] == "allow"
    done = {"activity_id": "call", "activity_type": "read", "activity_output": "text", "status": "completed"}
    assert engine.evaluate(event("ActivityCompleted", OWNER, **done, **OTHER_SDK), OWNER)["verdict"] == expected


def test_a_freeze_reaches_the_sub_agent_of_a_tool_whose_name_is_masked(store):
    engine = layered(store, {}, masks("delegate"))
    assert call(engine, "delegate")[0] == "allow"
    opened_by = {"metadata": {"parent_run_id": OWNER, "parent_activity_id": "call"}}
    engine.evaluate(event("WorkflowStarted", "child", **opened_by), OWNER)
    freeze, _ = freezing.add(store, None, "delegate", {}, "Stop.", "li")
    assert engine.evaluate(tool_start("pay", {}, "child"), OWNER).get("policy_id") == f"freeze:{freeze.id}"
