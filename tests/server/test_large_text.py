"""Text that is within the SDK's size limit, and whose escapes take it over the server's."""

import contextlib

import pytest

from openbox_governance import Governance
from openbox_governance.audit import Filter, search, verify
from openbox_governance.errors import Refusal
from openbox_governance.runtimes import Reply

pytestmark = pytest.mark.only_on("sqlite", "the store plays no part")

CHINESE = "中" * 1_900_000
TEXTS = {"chinese": CHINESE, "emoji": "😀" * 900_000, "control": "\x01" * 1_900_000, "quotes": '"' * 5_300_000}


@contextlib.contextmanager
def governed(served, prompt="hello", **options):
    with Governance(**served.options, on_api_error="fail_open", **options) as governance, governance.run_scope(prompt):
        yield governance


def events(served, kind):
    return [record.body["event"] for record in search(served.store, Filter(kinds=(kind,)))]


@pytest.mark.parametrize("script", TEXTS)
def test_a_result_is_delivered_whole_and_recorded_as_completed(serving, script):
    served = serving()
    with governed(served) as governance:
        assert governance.tool(name="read")(lambda: TEXTS[script])() == TEXTS[script]
    [completion] = events(served, "tool_result")
    assert completion["status"] == "completed" and completion["metadata"]["clipped"]
    assert governance.dropped_events == 0 and verify(served.store).ok


def test_a_reply_is_recorded_as_completed_with_its_usage(serving):
    served = serving()
    with governed(served) as governance, governance.model_call("hello", model="m") as call:
        call.reply = Reply(CHINESE, input_tokens=3, output_tokens=4)
    completion = events(served, "reply")[-1]
    assert (completion["status"], completion["output_tokens"]) == ("completed", 4)


def test_a_result_that_must_be_judged_is_withheld_and_recorded_as_completed(serving):
    served = serving()
    with pytest.raises(Refusal), governed(served, screen_output=True) as governance:
        governance.tool(name="read")(lambda: CHINESE)()
    [completion] = events(served, "tool_result")
    assert completion["status"] == "completed" and completion["metadata"]["clipped"]


@pytest.mark.parametrize(("place", "kind"), [("arguments", "tool"), ("history", "model"), ("prompt", "prompt")])
def test_an_input_is_refused_even_when_failing_open_and_the_attempt_is_recorded(serving, place, kind):
    # History is sent only where a mask must see it.
    served, ran = serving({"redact": [{"find": ["email"], "in": ["prompt"]}]}), []
    with pytest.raises(Refusal), governed(served, CHINESE if place == "prompt" else "hello") as governance:
        if place == "arguments":
            governance.tool(name="write")(lambda text: ran.append(place))(CHINESE)
        with governance.model_call("hello", model="m"):
            pass
        with governance.model_call("hello", model="m", history=[CHINESE]):
            ran.append(place)
    attempt = list(search(served.store, Filter(kinds=(kind,))))[-1]
    assert not ran and attempt.verdict == "block" and attempt.body["event"]["metadata"]["clipped"]
    assert len(events(served, "run_ended")) == 1
