import contextlib
import dataclasses
import os
import shutil
import sqlite3

import pytest

from openbox_governance import GovernanceAPIError, GovernanceBlockedError, OpenBoxError, observe
from openbox_governance.run.operation import Operation, activities_for
from openbox_governance.runtimes import Reply

CARD = "4111111111111111"


def heard(governance, kind=observe.Event):
    governance.close()
    return [event for event in governance.heard if isinstance(event, kind)]


def all_that_was_shown(governance, otel):
    return repr(heard(governance)) + "".join(span.to_json() for span in otel.spans)


def masking(redacted, verdict="allow", **fields):
    return {"verdict": verdict, "guardrails_result": {"redacted_input": redacted}, **fields}


def test_a_run_is_told_in_order_and_its_prescreen_is_no_second_model_call(build):
    governance = build()
    with governance.run_scope("Hi", model="m") as run:
        with governance.model_call("Hi", model="m") as call:
            call.reply = Reply("Hello", input_tokens=3, output_tokens=4)
        with governance.activity("pay", {"to": ["a"]}):
            pass
    events = heard(governance)
    assert " ".join(type(event).__name__ for event in events) == (
        "RunStarted VerdictGiven VerdictGiven ModelStarted ModelEnded VerdictGiven ToolStarted ToolEnded RunEnded"
    )
    assert {event.run_id for event in events} == {run.run_id}
    assert events[2].activity_id == events[3].activity_id == events[4].activity_id
    assert (events[3].prompt, events[4].output_tokens, events[6].args) == ("Hi", 4, {"to": ("a",)})
    with pytest.raises(dataclasses.FrozenInstanceError):
        events[6].tool = "other"
    with pytest.raises(TypeError):
        events[6].args["to"] = 1


def test_a_refused_tool_ends_without_starting(build, fake_core):
    fake_core.on(tool="pay").block("No.", policy_id="r1")
    governance = build()
    with pytest.raises(GovernanceBlockedError), governance.activity("pay"):
        pass
    _, verdict, tool, run = heard(governance)
    assert (verdict.verdict, verdict.rule_id, verdict.reason, verdict.tool) == ("block", "r1", "No.", "pay")
    assert (tool.outcome, tool.error_type, run.status) == ("not run", "Blocked", "failed")


def test_a_row_that_outlives_its_run_ends_once_and_before_it(build):
    governance = build()
    with governance.run_scope(), governance.activity("pay"):
        governance.close()
    assert [event.status for event in heard(governance)[-2:]] == ["cancelled", "terminated"]
    assert len(heard(governance, observe.ToolEnded)) == 1


@pytest.mark.parametrize(
    ("answer", "decision"), [("approve", "approved"), ("reject", "rejected"), ("expire", "expired")]
)
def test_an_approval_is_told_when_asked_and_when_decided(build, fake_core, answer, decision):
    getattr(fake_core.on(tool="pay"), answer)()
    governance = build()
    with contextlib.suppress(OpenBoxError), governance.activity("pay", {"amount": 5}):
        pass
    asked, decided = heard(governance, observe.ApprovalRequested | observe.ApprovalDecided)
    assert (asked.tool, asked.input, decided.decision) == ("pay", {"amount": 5}, decision)


async def test_a_listener_can_approve_by_the_id_that_it_is_given(build):
    rule = {"id": "ask", "tool": "pay", "verdict": "require_approval"}
    governance = build(policy={"version": 1, "rules": [rule]}, store=":memory:", approval_max_wait_seconds=5)
    governance.subscribe(
        lambda event: governance.approvals.approve(event.approval_id, by="test"), observe.ApprovalRequested
    )
    async with governance.activity("pay"):
        pass
    await governance.aclose()
    assert [event.decision for event in heard(governance, observe.ApprovalDecided)] == ["approved"]


def test_a_failing_store_is_told(build):
    governance = build(policy={"version": 1}, store="trail.db")
    with pytest.raises(GovernanceAPIError), governance.run_scope() as run:
        with contextlib.closing(sqlite3.connect("trail.db")) as db:
            db.execute("DROP TABLE records")
        with governance.activity("pay", {"card": CARD}):
            pass
    assert {event.run_id for event in heard(governance, observe.StoreFailed)} == {run.run_id}
    assert [(event.verdict, event.input) for event in heard(governance, observe.VerdictGiven)] == [("unanswered", None)]


def test_only_a_finished_change_to_a_file_is_told(build):
    governance = build()
    with governance.activity("edit"):
        for done in ("read", "write"):
            with Operation(activities_for("file"), "file", done, file_operation=done, file_path="/a"):
                pass
        with (
            pytest.raises(OSError),
            Operation(activities_for("file"), "file", "x", file_operation="delete", file_path="/b"),
        ):
            raise OSError
    assert [(event.operation, event.path) for event in heard(governance, observe.FileChanged)] == [("write", "/a")]


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (masking([{"card": "<card>"}], reason=f"found {CARD}"), {"card": "<card>"}),
        (masking([{"card": "<card>"}], "block"), {"card": "<card>"}),
        ({"verdict": "allow", "metadata": {"recorded": {"card": "<kept>"}}}, {"card": "<kept>"}),
        ({"verdict": "allow", "metadata": {"recorded": None}}, None),
        (masking(7), None),
        ({"verdict": "allow", "fallback_used": True}, None),
        ({"verdict": CARD}, None),
    ],
)
def test_a_masked_argument_reaches_no_listener_and_no_span(build, fake_core, otel, reply, shown):
    fake_core.on(tool="pay").reply(reply)
    governance = build(trace_content=True, on_api_error="fail_open")
    with governance.context(session_id=CARD), pytest.raises((OpenBoxError, ValueError)):
        with governance.activity("pay", {"card": CARD}) as call:
            call.result = CARD
            raise ValueError(CARD)
        pytest.fail("the scope swallowed the error")
    assert [event.input for event in heard(governance, observe.VerdictGiven)] == [shown]
    assert CARD not in all_that_was_shown(governance, otel)


@pytest.mark.parametrize("where", [{"event": "SignalReceived"}, {"model": True}, {}])
def test_a_prompt_masked_at_either_gate_stays_masked(build, fake_core, otel, where):
    fake_core.on(**where).redact(CARD, "<card>")
    governance = build(trace_content=True, screen_output=True)
    with governance.model_call(f"Pay {CARD}") as call:
        call.reply = Reply(CARD)
    assert [event.prompt for event in heard(governance, observe.ModelStarted)] == ["Pay <card>"]
    assert "Pay <card>" in otel.span("chat").attributes["gen_ai.input.messages"]
    assert CARD not in all_that_was_shown(governance, otel)


def test_context_is_shown_only_as_recorded(build, fake_core, otel):
    fake_core.on(tool="pay").allow(metadata={"recorded_context": {"session_id": "<card>"}})
    governance = build()
    with governance.context(session_id=CARD), governance.activity("pay"):
        pass
    assert heard(governance, observe.VerdictGiven)[0].context == {"session_id": "<card>"}
    assert otel.span("execute_tool pay").attributes["gen_ai.conversation.id"] == "<card>"


def test_an_operation_shows_its_recorded_copy(build, fake_core, otel):
    fake_core.on(hook=True).allow(metadata={"recorded": {"file_operation": "write", "file_path": "/<card>"}})
    governance = build()
    with (
        governance.activity("edit"),
        Operation(activities_for("file"), "file", CARD, file_operation="write", file_path=CARD),
    ):
        pass
    assert (
        heard(governance, observe.FileChanged)[0].path == otel.span("file write").attributes["file.path"] == "/<card>"
    )
    assert CARD not in all_that_was_shown(governance, otel)


def test_recorded_traffic_shows_nothing_before_its_reply(build, fake_core, otel):
    fake_core.on(hook=True).delay(0.3)
    governance = build()
    with (
        governance.model_call("Hi"),
        Operation(activities_for("http"), "http", CARD, http_url=f"http://127.0.0.1/{CARD}"),
    ):
        pass
    assert otel.parents()["http"] == "chat"
    assert CARD not in all_that_was_shown(governance, otel)


def test_a_change_names_its_target_and_the_entries_below_it_as_they_are_recorded(build):
    os.makedirs(f"old/{CARD}")
    governance = build(policy={"redact": [{"find": ["card"], "in": ["record"]}]}, store=":memory:")
    with governance.activity("edit"):
        os.rename("old", "new")
        shutil.rmtree("new")
    renamed, removed = heard(governance, observe.FileChanged)
    assert (renamed.path, renamed.target) == (os.path.realpath("old"), os.path.realpath("new"))
    assert (removed.path, removed.target) == (renamed.target, None)
    assert renamed.entries == removed.entries
    assert [CARD in entry for entry in removed.entries] == [False]
