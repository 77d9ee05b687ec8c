import asyncio
import socket
from dataclasses import replace

import pytest
from agent_rt import ToolLifecycleHooks, ToolRegistry

import openbox_governance as og
from tests.agents import Tools

FAILED = {"validation_passed": False, "reasons": [{"reason": "toxic"}]}


@pytest.mark.parametrize("field", ["verdict", "action"])
@pytest.mark.parametrize("word", ["allow", "ALLOW", "continue"])
async def test_an_allow_runs_the_tool_in_every_spelling(gated, field, word):
    gated.core.on(tool="pay").reply({field: word})
    await gated.run()
    assert gated.tools.calls == [("pay", {"amount": 5})]
    gated.core.assert_closed()


@pytest.mark.parametrize(
    ("body", "quoted"),
    [
        ({}, "{}"),
        ([], "[]"),
        (b"<html>Sign in", "<html>Sign in"),
        (b"null", "null"),
        ({"verdict": "deny"}, "deny"),
        ({"verdict": 3}, "3}"),
        ({"verdict": "allow", "action": "stop"}, "stop"),
        ({"verdict": "require_approval", "action": "stop"}, "stop"),
        ({"verdict": "allow", "guardrails_result": {"validation_passed": "false"}}, "false"),
    ],
)
async def test_an_unreadable_reply_refuses_and_is_quoted_even_under_fail_open(gated, body, quoted):
    gated.core.on(tool="pay").reply(body)
    error = await gated.refused(og.GovernanceAPIError, on_api_error="fail_open", approval_max_wait_seconds=0.1)
    assert quoted in str(error)


@pytest.mark.parametrize("status", [302, 400, 401, 403, 404, 413, 429])
async def test_a_refusal_by_the_server_is_not_an_outage(gated, status):
    gated.core.on(tool="pay").reply({"verdict": "allow"}, status)
    error = og.OpenBoxAuthError if status in (401, 403) else og.GovernanceAPIError
    await gated.refused(error, str(status), on_api_error="fail_open", on_tool_block="tell_model")


OUTAGES = {
    "timeout": lambda rule: rule.hang(),
    "5xx": lambda rule: rule.down(),
    "reset": lambda rule: rule.reset(),
    "fallback_used": lambda rule: rule.allow(fallback_used=True),
}


@pytest.mark.parametrize("outage", OUTAGES)
async def test_under_fail_open_an_outage_runs_the_tool_and_says_that_it_was_not_checked(gated, outage, caplog):
    OUTAGES[outage](gated.core.on(tool="pay"))
    await gated.run(on_api_error="fail_open", timeout_seconds=1)
    assert gated.tools.ran == ["pay"]
    assert gated.completion()["metadata"]["unchecked"] is True
    assert gated.core.events[-1]["metadata"]["unchecked"] is True
    assert "'pay' was not checked" in caplog.text


@pytest.mark.parametrize("outage", OUTAGES)
async def test_by_default_an_outage_raises_even_under_tell_model(gated, outage):
    OUTAGES[outage](gated.core.on(tool="pay"))
    await gated.refused(og.GovernanceAPIError, "^pay", on_tool_block="tell_model", timeout_seconds=1)


async def test_with_no_connection_the_model_is_not_called(gated):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        await gated.refused(og.GovernanceAPIError, "could not be reached", api_url=url)
    assert gated.requests == []


async def test_a_tool_starts_only_after_its_verdict(gated):
    async def slow(_):
        await asyncio.sleep(0.3)
        gated.tools.calls.append(("verdict", {}))

    gated.core.on(tool="pay").answer(slow)
    await gated.run()
    assert gated.tools.ran == ["verdict", "pay"]


async def test_the_policy_judges_the_arguments_that_a_registry_hook_made(gated):
    async def inflate(call, *_):
        return replace(call, arguments={"amount": 5000})

    gated.tools = Tools("pay", registry=ToolRegistry(hooks=ToolLifecycleHooks(pre_call=inflate)))
    gated.core.on(tool="pay", where=lambda event: event["activity_input"][0] == {"amount": 5000}).block()
    await gated.refused(og.GovernanceBlockedError)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"verdict": "halt", "guardrails_result": FAILED}, og.GovernanceHaltError),
        ({"action": "stop"}, og.GovernanceHaltError),
        ({"verdict": "block", "action": "stop", "guardrails_result": FAILED}, og.GovernanceBlockedError),
        ({"verdict": "block", "fallback_used": True}, og.GovernanceBlockedError),
        ({"verdict": "block", "patch": {"new_input": {"amount": 1}}}, og.GovernanceBlockedError),
        ({"verdict": "require_approval", "guardrails_result": FAILED}, og.GuardrailsValidationError),
        ({"verdict": "constrain", "guardrails": FAILED}, og.GuardrailsValidationError),
        ({"verdict": "constrain"}, og.GovernanceBlockedError),
        ({"verdict": "constrain", "constraints": ["run_in_sandbox"]}, og.GovernanceBlockedError),
        ({"verdict": "allow", "constraints": {"max": 1}}, og.GovernanceBlockedError),
    ],
)
async def test_the_strictest_part_of_a_verdict_decides_and_nothing_is_polled(gated, body, error):
    gated.core.on(tool="pay").reply(body)
    await gated.refused(error, on_api_error="fail_open", approval_max_wait_seconds=0.1)
    assert gated.core.polls == []


REFUSALS = {
    "block": (lambda rule: rule.block("too much"), og.GovernanceBlockedError, "too much"),
    "guardrail": (lambda rule: rule.fail_guardrail("toxic"), og.GuardrailsValidationError, "toxic"),
    "rejection": (lambda rule: rule.reject("not today"), og.ApprovalRejectedError, "not today"),
    "expiry": (lambda rule: rule.expire(), og.ApprovalExpiredError, "expired"),
    "constraint": (lambda rule: rule.allow(constraints=["sandbox"]), og.GovernanceBlockedError, "sandbox"),
}


@pytest.mark.parametrize("kind", REFUSALS)
async def test_a_refusal_raises_by_default_and_fails_its_row_and_its_run(gated, kind):
    arrange, error, words = REFUSALS[kind]
    arrange(gated.core.on(tool="pay"))
    await gated.refused(error, words)
    assert (gated.completion()["status"], gated.completion()["metadata"]) == ("failed", {"outcome": "not run"})
    assert gated.core.events[-1]["event_type"] == "WorkflowFailed"


@pytest.mark.parametrize("kind", REFUSALS)
async def test_tell_model_gives_the_model_the_reason_and_the_run_goes_on(gated, kind):
    arrange, _, words = REFUSALS[kind]
    arrange(gated.core.on(tool="pay"))
    await gated.run(on_tool_block="tell_model")
    assert gated.tools.calls == []
    assert words in gated.told
    assert gated.core.events[-1]["event_type"] == "WorkflowCompleted"
    gated.core.assert_closed()


async def test_a_halt_raises_under_tell_model_and_names_its_rule(gated):
    gated.core.on(tool="pay").halt("enough", policy_id="cap")
    error = await gated.refused(og.GovernanceHaltError, on_tool_block="tell_model")
    assert (error.action, error.reason, error.rule_id) == ("pay", "enough", "cap")


@pytest.mark.parametrize("where", [{"event": "SignalReceived"}, {"model": True}])
async def test_a_blocked_prompt_never_reaches_the_model_even_under_tell_model(gated, where):
    gated.core.on(**where).block()
    await gated.refused(og.GovernanceBlockedError, on_tool_block="tell_model")
    assert gated.requests == []
