"""Wiring that would leave a mask or `pause` without effect gives a warning, and wrong wiring a clear error."""

import asyncio
import warnings

import pytest

from openbox_governance import Governance
from openbox_governance.observe import ModelEnded
from tests.waiting import pending

CARD = "Charge 4111 1111 1111 1111"
MASKING = {"redact": [{"find": ["card"], "in": ["prompt"]}]}
ASKING = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


def said(caught, words):
    return [str(each.message) for each in caught if words in str(each.message)]


@pytest.mark.parametrize(
    ("prompt", "calls", "count"),
    [(CARD, ["tool"], 1), (CARD, ["model", "tool"], 0), (CARD, [], 0), ("Hello", ["tool"], 0), (None, ["tool"], 0)],
)
def test_a_masked_prompt_that_no_governed_model_got_is_warned_of_once(prompt, calls, count):
    with Governance(policy=MASKING) as governance, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            with governance.run_scope(prompt):
                for kind in calls:
                    with governance.activity("pay", {}) if kind == "tool" else governance.model_call(prompt):
                        pass
    assert len(said(caught, "may have had the raw text")) == count
    assert said(caught, "4111") == []


def test_the_warning_costs_no_result_when_warnings_are_errors(caplog):
    with Governance(policy=MASKING) as governance, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with governance.run_scope(CARD), governance.activity("pay", {}):
            pass
    assert "may have had the raw text" in caplog.text


@pytest.mark.parametrize(("mode", "is_nested", "count"), [("pause", False, 1), ("wait", False, 0), ("pause", True, 0)])
async def test_a_top_level_call_that_waits_in_the_place_of_a_pause_says_so_once(mode, is_nested, count):
    async with Governance(policy=ASKING, on_approval=mode) as governance:

        @governance.tool
        async def pay():
            return "paid"

        @governance.tool
        async def shop():
            return await pay()

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                running = asyncio.ensure_future(shop() if is_nested else pay())
                (request,) = await pending(governance)
                governance.approvals.approve(request.id, by="li")
                assert await running == "paid"
    assert len(said(caught, '"pause" cannot apply to this call of pay')) == count


@pytest.mark.parametrize("reply", ["Hello", None, {"text": "Hello"}])
def test_a_reply_of_the_wrong_type_says_what_to_set_and_the_call_is_recorded_as_failed(reply):
    ended = []
    with Governance(policy=MASKING) as governance:
        governance.subscribe(ended.append, ModelEnded)
        with pytest.raises(TypeError, match=r"call.reply = Reply\(text\)"), governance.model_call("Hi") as call:
            call.reply = reply
    assert [(event.status, event.error_type) for event in ended] == [("failed", "TypeError")]
