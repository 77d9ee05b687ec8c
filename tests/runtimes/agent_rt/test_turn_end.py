import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from agent_rt import AgentConfig, AgentRunLimits, ContentPart, ModelMessage, ModelSettings

from openbox_governance import GovernanceBlockedError, GovernanceHaltError, OpenBoxAgentRTGovernance, OpenBoxError
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, text_of, user


def prompts(core):
    return [event["activity_input"][0]["prompt"] for event in core.find(model=True)]


def saved_runs():
    with closing(sqlite3.connect(".openbox/governance.db")) as store:
        return store.execute("SELECT count(*) FROM paused").fetchone()[0]


async def test_a_continuation_is_a_governed_turn_of_the_same_run(governance, fake_core):
    async def check(turn):
        return turn.accept() if turn.reply == "fixed" else turn.continue_with("The tests still fail.")

    tools = Tools("edit")
    loop = governance.govern_loop(loop_of(["done", call("edit"), "fixed"], tools), on_turn_end=check)
    result = await loop.run(AGENT, user("Fix it"))
    assert (result.termination_reason, result.turns, tools.ran) == ("completed", 3, ["edit"])
    assert prompts(fake_core) == ["Fix it", "The tests still fail.", "The tests still fail."]
    assert {event["run_id"] for event in fake_core.events} == {result.run_id}
    assert fake_core.events[-1]["metadata"]["continuations"] == 1
    fake_core.assert_closed()


async def test_a_refused_instruction_never_reaches_the_model(governance, fake_core):
    fake_core.on(model=True, where=lambda event: "again" in event["activity_input"][0]["prompt"]).block("no")
    plain = loop_of(["done", "done"])
    with pytest.raises(GovernanceBlockedError):
        await governance.govern_loop(plain, on_turn_end=lambda turn: turn.continue_with("again")).run(AGENT, user())
    assert len(plain.provider.requests) == 1
    fake_core.assert_closed()


async def test_continuations_end_at_25_and_finalizers_run_once(governance, fake_core):
    finalized = []
    plain = loop_of(["done"] * 40, finalizers=[lambda: finalized.append(1)])
    result = await governance.govern_loop(plain, on_turn_end=lambda turn: turn.continue_with("more")).run(AGENT, user())
    assert (result.termination_reason, len(plain.provider.requests), finalized) == ("max_turns", 26, [1])
    assert fake_core.events[-1]["event_type"] == "WorkflowFailed"
    assert fake_core.events[-1]["metadata"]["termination_reason"] == "max_continuations"


async def test_the_token_limit_covers_all_continuations(governance):
    loop = governance.govern_loop(loop_of(["done"] * 40), on_turn_end=lambda turn: turn.continue_with("more"))
    result = await loop.run(AGENT, user(), limits=AgentRunLimits(max_total_tokens=40))
    assert result.termination_reason == "budget_exhausted"


async def test_the_time_limit_covers_all_continuations(governance, monkeypatch):
    def an_hour_later(turn):
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600)
        monkeypatch.setattr("openbox_governance.runtimes.agent_rt.turns.time", clock)
        return turn.continue_with("more") if turn.reply == "draft" else None

    loop = governance.govern_loop(loop_of(["draft", "final"]), on_turn_end=an_hour_later)
    result = await loop.run(AGENT, user(), limits=AgentRunLimits(timeout_seconds=600))
    assert result.termination_reason == "timeout"


async def test_a_pause_does_not_refill_the_continuations(governance):
    def check(turn):
        return turn.pause() if next(turns) == 1 else turn.continue_with("more")

    turns, plain = iter(range(9)), loop_of(["done"] * 9)
    loop = governance.govern_loop(plain, on_turn_end=check, max_continuations=2)
    result = await loop.resume(AGENT, (await loop.run(AGENT, user())).run_id)
    assert (result.termination_reason, len(plain.provider.requests)) == ("max_turns", 3)


async def test_governing_a_loop_again_keeps_its_check(governance):
    loop = governance.govern_loop(loop_of(["done"]), on_turn_end=lambda turn: turn.stop())
    assert (await governance.govern_loop(loop).run(AGENT, user())).termination_reason == "stop_requested"


async def test_a_stopped_run_is_not_recorded_as_completed(governance, fake_core):
    result = await governance.govern_loop(loop_of(["done"]), on_turn_end=lambda turn: turn.stop("no")).run(
        AGENT, user()
    )
    assert (result.termination_reason, fake_core.events[-1]["status"]) == ("stop_requested", "cancelled")


@pytest.mark.parametrize("check", [lambda turn: False, lambda turn: "go on", lambda turn: turn.continue_with(" ")])
async def test_an_answer_that_is_not_a_step_is_no_acceptance(governance, fake_core, check):
    with pytest.raises((TypeError, ValueError), match="continue_with"):
        await governance.govern_loop(loop_of(["done"]), on_turn_end=check).run(AGENT, user())
    assert fake_core.events[-1]["event_type"] == "WorkflowFailed"


@pytest.mark.parametrize("settings", [{"on_turn_end": "x"}, {"on_turn_end": print, "max_continuations": -1}])
def test_a_wrong_hook_is_refused_when_the_loop_is_wrapped(governance, settings):
    with pytest.raises((TypeError, ValueError), match=list(settings)[-1]):
        governance.govern_loop(loop_of([]), **settings)


async def test_a_paused_run_stays_open_and_goes_on_elsewhere_with_its_context_and_masks(governance, fake_core):
    fake_core.on(model=True, times=1).redact("4111", "<CARD>")
    picture = ModelMessage("user", (ContentPart("text", text="Card 4111"), ContentPart("image", data=b"\xff\x00")))
    script = ["draft", "final"]
    with governance.context(role="support"):
        paused = await governance.govern_loop(loop_of(script), on_turn_end=lambda t: t.pause()).run(AGENT, [picture])
    assert (paused.termination_reason, saved_runs()) == ("waiting_for_approval", 1)
    assert not any(event["event_type"] in ("WorkflowCompleted", "WorkflowFailed") for event in fake_core.events)

    plain = loop_of(script)
    async with OpenBoxAgentRTGovernance(**fake_core.options) as other, other.context(role="admin"):
        loop = other.govern_loop(plain, on_turn_end=lambda t: t.continue_with("Polish") if t.reply == "draft" else None)
        with pytest.raises(OpenBoxError, match="paused by agent 'support'"):
            await loop.resume(AgentConfig("other", "", ModelSettings(model="m")), paused.run_id)
        with pytest.raises(TypeError, match="tool_contxt"):
            await loop.resume(AGENT, paused.run_id, tool_contxt={})
        result = await loop.resume(AGENT, paused.run_id)
        with pytest.raises(OpenBoxError, match=paused.run_id):
            await loop.resume(AGENT, paused.run_id)
    assert (result.termination_reason, result.run_id, saved_runs()) == ("completed", paused.run_id, 0)
    sent = plain.provider.requests[0].messages[1]
    assert (text_of(sent), sent.content[1].data) == ("Card <CARD>", b"\xff\x00")
    assert fake_core.events[-1]["metadata"]["context"] == {"role": "support"}
    fake_core.assert_closed()


async def test_what_was_masked_before_a_pause_is_masked_when_an_instruction_repeats_it(governance, fake_core):
    fake_core.on(model=True, times=1).redact("4111", "<CARD>")
    plain = loop_of(["draft", "final"])
    paused = await governance.govern_loop(plain, on_turn_end=lambda turn: turn.pause()).run(AGENT, user("Card 4111"))
    loop = governance.govern_loop(
        plain, on_turn_end=lambda t: t.continue_with("Card 4111") if t.reply == "draft" else None
    )
    await loop.resume(AGENT, paused.run_id)
    assert [text_of(turn) for turn in plain.provider.requests[-1].messages[1::2]] == ["Card <CARD>"] * 2


async def test_a_halt_that_is_still_on_its_way_beats_a_pause(governance, fake_core):
    fake_core.on(event="ActivityCompleted").halt("Enough.").delay(0.1)
    with pytest.raises(GovernanceHaltError, match="Enough"):
        await governance.govern_loop(loop_of(["done"]), on_turn_end=lambda turn: turn.pause()).run(AGENT, user())
    assert governance.approvals.resumable() == []


async def test_a_sub_agent_cannot_pause(governance, fake_core):
    child = governance.govern_loop(loop_of(["done"]), on_turn_end=lambda turn: turn.pause())
    with pytest.raises(RuntimeError, match="sub-agent cannot pause"):
        async with governance.activity("delegate"):
            await child.run(AGENT, user())
    fake_core.assert_closed()


async def test_a_run_that_cannot_be_saved_fails_and_is_closed(fake_core, tmp_path):
    (tmp_path / "file").touch()
    async with OpenBoxAgentRTGovernance(**fake_core.options, store="file/store.db") as governance:
        with pytest.raises(OpenBoxError, match=r"store\.db"):
            await governance.govern_loop(loop_of(["done"]), on_turn_end=lambda turn: turn.pause()).run(AGENT, user())
    fake_core.assert_closed()
