import copy

import pytest

import openbox_governance as og
from openbox_governance.testing import call
from tests.agents import Tools, text_of, user

EMAIL, MASK = "ann@example.com", "<EMAIL_ADDRESS>"


def redacting(redacted, verdict="allow"):
    return {"verdict": verdict, "guardrails_result": {"validation_passed": True, "redacted_input": redacted}}


def shapes(masked):
    return [[masked], masked, {"input": [masked]}, {"input": masked}, MASK, [MASK]]


@pytest.fixture(params=["whole", "streamed"])
def stream(request):
    """`on_event` is None for a run that does not stream."""

    class Stream(list):
        async def keep(self, event):
            self.append(event)

    events = Stream()
    events.on_event = events.keep if request.param == "streamed" else None
    return events


@pytest.mark.parametrize("redacted", shapes({"prompt": MASK}))
async def test_a_masked_prompt_stays_masked_on_later_turns_and_the_callers_is_unchanged(gated, redacted, stream):
    gated.core.on(model=True, times=1).reply(redacting(redacted))
    messages = user(EMAIL)
    await gated.run(messages=messages, on_event=stream.on_event)
    assert [[text_of(m) for m in sent.messages if m.role == "user"] for sent in gated.requests] == [[MASK], [MASK]]
    assert messages == user(EMAIL)


async def test_a_redaction_of_the_signal_masks_the_prompt(gated):
    gated.core.on(event="SignalReceived").redact(EMAIL, MASK)
    await gated.run(prompt=f"Write to {EMAIL}")
    assert EMAIL not in repr(gated.requests)


@pytest.mark.parametrize("verdict", ["allow", "constrain"])
@pytest.mark.parametrize("redacted", [*shapes({"to": MASK}), [{"n": 1, "to": MASK}, {"__openbox": {}}]])
async def test_a_tool_gets_masked_arguments_in_every_shape(gated, redacted, verdict):
    gated.core.on(tool="pay").reply(redacting(redacted, verdict))
    result = await gated.run([call("pay", to=EMAIL, n=1), "done"])
    assert gated.tools.calls == [("pay", {"to": MASK, "n": 1})]
    assert [dict(c.arguments) for m in result.messages for c in m.tool_calls] == [{"to": EMAIL, "n": 1}]


@pytest.mark.parametrize("redacted", [None, [None], {"input": None}])
async def test_null_means_unchanged(gated, redacted):
    gated.core.on(tool="pay").reply(redacting(redacted))
    await gated.run()
    assert gated.tools.calls == [("pay", {"amount": 5})]


@pytest.mark.parametrize("redacted", [MASK, 7, [], {"other": MASK}])
async def test_a_redaction_that_does_not_mirror_the_input_refuses(gated, redacted):
    gated.core.on(tool="pay").reply(redacting(redacted))
    await gated.refused(og.GovernanceBlockedError, "cannot be applied", steps=[call("pay", to=EMAIL, cc=EMAIL)])


@pytest.mark.parametrize(
    "redacted", [{"to": MASK, "n": 1}, {"to": MASK}, [{"to": MASK}], {"output": {"to": MASK}}, MASK]
)
async def test_a_screened_result_is_masked_in_every_shape_and_the_tools_own_is_unchanged(gated, redacted):
    own = {"to": EMAIL, "n": 1}
    before = copy.deepcopy(own)
    gated.tools = Tools(pay=lambda _: own)
    gated.core.on(tool="pay", event="ActivityCompleted").reply(redacting(redacted))
    await gated.run(screen_output=True)
    assert MASK in gated.told
    assert EMAIL not in gated.told
    assert own == before


@pytest.mark.parametrize("asked", [True, False])
async def test_a_completion_is_a_gate_only_when_the_start_asks(gated, asked):
    gated.tools = Tools(pay=lambda _: EMAIL)
    gated.core.on(tool="pay").allow(metadata={"await_completion": asked})
    gated.core.on(tool="pay", event="ActivityCompleted").redact(EMAIL, MASK)
    await gated.run()
    assert (MASK if asked else EMAIL) in gated.told


@pytest.mark.parametrize("redacted", [{"reply_text": MASK}, {"output": {"reply_text": MASK}}, MASK, {"output": MASK}])
async def test_the_reader_of_a_screened_reply_sees_only_the_masked_text(gated, redacted, stream):
    gated.core.on(model=True, event="ActivityCompleted").reply(redacting(redacted))
    result = await gated.run([EMAIL], screen_output=True, on_event=stream.on_event)
    assert text_of(result.messages[-1]) == MASK
    assert "".join(event.text or "" for event in stream) == (MASK if stream.on_event else "")
    assert EMAIL not in repr([result, stream])


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ("block", og.GovernanceBlockedError),
        ("halt", og.GovernanceHaltError),
        ("fail_guardrail", og.GuardrailsValidationError),
        ("down", og.GovernanceAPIError),
    ],
)
async def test_a_refused_reply_is_never_shown(gated, answer, error, stream):
    getattr(gated.core.on(model=True, event="ActivityCompleted"), answer)()
    await gated.refused(error, steps=[EMAIL], screen_output=True, on_event=stream.on_event)
    assert stream == []


async def test_a_refused_result_is_kept_from_the_model(gated):
    gated.tools = Tools(pay=lambda _: EMAIL)
    gated.core.on(tool="pay", event="ActivityCompleted").block("private")
    await gated.run(screen_output=True, on_tool_block="tell_model")
    assert "private" in gated.told
    assert EMAIL not in gated.told


async def test_under_fail_open_an_outage_lets_a_screened_output_through(gated):
    gated.core.on(event="ActivityCompleted").down()
    await gated.run(screen_output=True, on_api_error="fail_open")
    assert "pay done" in gated.told


async def test_a_second_redaction_never_reveals_what_the_first_one_masked(gated):
    gated.core.on(event="SignalReceived").redact(EMAIL, MASK)
    gated.core.on(model=True).redact("4111", "<CARD>")
    await gated.refused(og.GovernanceBlockedError, "earlier verdict", prompt=f"{EMAIL} 4111")
    assert gated.requests == []
