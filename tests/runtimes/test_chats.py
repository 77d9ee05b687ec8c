"""A chat outlives a refusal: the rules behind it. The conformance suite holds each runtime to the promise."""

import asyncio
from types import SimpleNamespace

import pytest
from agent_rt import AgentLoop, ContentPart, ModelMessage, ModelRequest, ToolCall
from hypothesis import given, settings
from hypothesis import strategies as st

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals
from openbox_governance.run.chat import ChatScreen
from openbox_governance.run.conversation import WITHHELD, Masks
from openbox_governance.runtimes.agent_rt.messages import CHAT, text_of
from openbox_governance.runtimes.kit.messages import NO_RESULT
from openbox_governance.store import records
from openbox_governance.testing import ScriptedModel, call
from openbox_governance.testing.conformance import Scenario
from tests.agents import AGENT, Tools, message
from tests.runtimes.test_conformance import harness_of
from tests.serving import until

CARD = "4111 1111 1111 1111"
SECRET = {"id": "secret", "event": "prompt", "when": 'prompt.contains("secret")', "verdict": "block"}
ASKS = {"verdict": "require_approval"}
one_store = pytest.mark.only_on("sqlite", "the store plays no part")


def chat(*texts):
    """A text that begins with ">" is the model's."""
    return [message("assistant", text[1:]) if text[0] == ">" else message("user", text) for text in texts]


async def sent(options, messages):
    """The messages that the model gets, without the system's, and the run's id."""
    model = ScriptedModel(["Fine."] * 9)
    async with OpenBoxAgentRTGovernance(**options) as governance:
        result = await governance.govern_loop(AgentLoop(model)).run(AGENT, messages)
    return model.requests[0].messages[1:], result.run_id


@one_store
@pytest.mark.parametrize(
    ("change", "is_answered", "is_withheld"),
    [
        ({}, False, True),
        ({}, True, True),  # as when the application answers the refusal itself
        ({"mode": "shadow"}, False, False),
        (ASKS, False, True),
        (ASKS, True, False),
        ({"limit": {"max": 0}}, False, True),
        ({"limit": {"max": 0}}, True, False),
        ({"when": 'prompt.contains("secret") && context.missing'}, True, True),
        ({"event": "model", "when": 'model == "other" && prompt.contains("secret")'}, False, False),
        ({"event": "model", "when": 'model != "other" && prompt.contains("secret")'}, False, True),
    ],
)
async def test_an_earlier_prompt_is_withheld_if_a_rule_refuses_it(judged_by, change, is_answered, is_withheld):
    turns = chat("Hi", ">Hello", "The secret?", *[">Sorry."] * is_answered, "Go on")
    got, _ = await sent(judged_by({"rules": [SECRET | change]}), turns)
    wanted = [WITHHELD if is_withheld and "secret" in text_of(turn) else text_of(turn) for turn in turns]
    assert list(map(text_of, got)) == wanted


async def test_a_rejected_prompt_is_withheld_behind_the_applications_apology_until_it_is_approved(judged_by, store):
    options, desk = judged_by({"rules": [SECRET | ASKS]}), Approvals(store)

    async def shown_after(decide):
        asking = asyncio.create_task(sent(options, chat("The secret?")))
        decide((await asyncio.to_thread(until, desk.pending))[0].id, by="kim")
        await asyncio.gather(asking, return_exceptions=True)
        return text_of((await sent(options, chat("The secret?", ">Sorry.", "Answer my last message")))[0][0])

    assert [await shown_after(desk.reject), await shown_after(desk.approve)] == [WITHHELD, "The secret?"]


@one_store
@pytest.mark.parametrize(("session", "shown"), [({"session_id": "a"}, "The secret?"), ({}, WITHHELD)])
async def test_an_approved_prompt_with_no_reply_is_shown_only_in_its_own_session(judged_by, store, session, shown):
    options, desk = judged_by({"rules": [SECRET | ASKS]}) | session, Approvals(store)
    asking = asyncio.create_task(sent(options, chat("The secret?")))
    desk.approve((await asyncio.to_thread(until, desk.pending))[0].id, by="kim")
    await asking
    assert text_of((await sent(options, chat("The secret?", "Go on")))[0][0]) == shown


@one_store
async def test_a_message_that_is_added_behind_an_approved_prompt_does_not_withhold_it(judged_by, store):
    Approvals(store).grant(by="kim", rule="secret", duration=60)
    model = ScriptedModel(["Fine."])
    async with OpenBoxAgentRTGovernance(**judged_by({"rules": [SECRET | ASKS]})) as governance:
        async with governance.run_scope("The secret?"):
            await governance.govern_provider(model).complete(ModelRequest(chat("The secret?", "Context: the docs")))
        assert text_of(model.requests[0].messages[0]) == "The secret?"


@one_store
async def test_a_saved_chat_may_be_larger_than_an_event_if_the_model_gets_less(judged_by):
    turns = [*(result(str(n), f"{n} {CARD} " + "x " * 500_000) for n in range(11)), *chat("Go on")]
    policy, model = {"redact": [{"find": ["card"], "in": ["tool_result"]}]}, ScriptedModel(["Fine."])
    async with OpenBoxAgentRTGovernance(**judged_by(policy)) as governance:
        async with CHAT.run_scope(governance, turns, model=None):
            await governance.govern_provider(model).complete(ModelRequest([turns[0], *turns[-2:]]))
        assert [text_of(turn)[:16] for turn in model.requests[0].messages] == [
            "0 <CREDIT_CARD> ",
            "10 <CREDIT_CARD>",
            "Go on",
        ]


async def test_the_record_names_the_rule_and_keeps_no_earlier_turn(store_address, store):
    refused = ModelMessage("user", (ContentPart("text", text="The secret?"), ContentPart("json", data={"a": 1})))
    got, run_id = await sent({"policy": {"rules": [SECRET]}, "store": store_address}, [refused, *chat("Go on")])
    assert got[0] == message("user", WITHHELD)
    with store.read() as tx:
        trail = records.of_run(tx, run_id)
    assert [each.body.get("withheld_by") for each in trail if each.kind == "model"] == [["secret"]]
    assert "The secret" not in repr(trail)


async def test_what_was_withheld_or_masked_stays_so_after_a_pause(tmp_path):
    policy = {
        "rules": [SECRET, {"id": "ask", "tool": "pay", **ASKS}],
        "redact": [{"find": ["card"], "in": ["prompt"]}],
    }
    model, tools = ScriptedModel(["earlier", call("pay"), "Done."]), Tools(pay=lambda _: f"new {CARD}")
    old = [ModelMessage("assistant", (), (ToolCall("a", "pay", {}),)), result("a", f"old {CARD}")]
    options = {"policy": policy, "store": tmp_path / "store.db", "on_approval": "pause"}
    async with OpenBoxAgentRTGovernance(**options) as governance:
        loop = governance.govern_loop(AgentLoop(model, tool_registry=tools.registry))
        paused = await loop.run(AGENT, [*old, *chat(f"The secret {CARD}", "Another secret", "Pay")])
        governance.approvals.approve(*paused.approval_ids, by="finance")
        resumed = await loop.resume(AGENT, paused.run_id)
    assert "Another secret" in repr(paused.messages) and "Another secret" in repr(resumed.messages)
    shown = repr(model.requests[-1].messages)
    assert "secret" not in shown and "old <CREDIT_CARD>" in shown
    assert f"new {CARD}" in shown  # a mask of prompts does not cover the run's own results


async def test_with_another_server_a_process_withholds_the_prompts_that_it_saw_refused(fake_core):
    fake_core.on(model=True, where=lambda start: "secret" in start["activity_input"][0]["prompt"]).block()
    model = ScriptedModel(["Fine."])
    async with OpenBoxAgentRTGovernance(**fake_core.options) as governance:
        loop = governance.govern_loop(AgentLoop(model))
        with governance.context(session_id="a"):
            with pytest.raises(GovernanceBlockedError):
                await loop.run(AGENT, chat("The secret?"))
            later = await loop.run(AGENT, chat("The secret?", "Go on"))
            assert "secret" not in repr(later.messages)  # the next process could not withhold it
        with governance.context(session_id="b"):
            await loop.run(AGENT, chat("The secret?", "Go on"))
    assert [text_of(request.messages[1]) for request in model.requests] == [WITHHELD, "The secret?"]
    assert "unanswered_prompts" not in repr(fake_core.events)


@one_store
async def test_a_run_with_no_prompt_screens_the_chat_of_its_first_model_call(judged_by):
    policy, model = {"rules": [SECRET], "redact": [{"find": ["card"], "in": ["prompt"]}]}, ScriptedModel(["Fine."] * 2)
    async with OpenBoxAgentRTGovernance(**judged_by(policy)) as governance, governance.run_scope():
        await governance.govern_provider(model).complete(ModelRequest(chat(CARD, ">Noted.", "The secret?", "Go on")))
    assert list(map(text_of, model.requests[0].messages)) == ["<CREDIT_CARD>", "Noted.", WITHHELD, "Go on"]


async def test_a_call_whose_id_is_shared_is_refused_and_leaves_no_request(store_address, store):
    class Repeating(ScriptedModel):
        async def complete(self, request):
            response = await super().complete(request)
            for made in response.message.tool_calls:
                object.__setattr__(made, "id", "same")
            return response

    model, tools = Repeating([[call("pay"), call("look")], call("pay")]), Tools("pay", "look")
    options = {"store": store_address, "on_approval": "pause", "on_tool_block": "tell_model"}
    async with OpenBoxAgentRTGovernance(
        policy={"rules": [{"id": "ask", "tool": "pay", **ASKS}]}, **options
    ) as governance:
        paused = await governance.govern_loop(AgentLoop(model, tool_registry=tools.registry)).run(AGENT, chat("Pay"))
    assert "make this call by itself" in repr(model.requests[1])
    assert ([each.id for each in Approvals(store).pending()], tools.ran) == (list(paused.approval_ids), ["look"])


def result(call_id, text="done"):
    return ModelMessage("tool", (ContentPart("text", text=text),), tool_call_id=call_id)


@st.composite
def chats(draw):
    """Prompts, replies and results. A result may be missing or late, and a later reply may use an id again."""
    messages, unanswered = [], set()
    for number in range(draw(st.integers(0, 12))):
        kind = draw(st.sampled_from(["prompt", "reply", *sorted(unanswered)]))
        if kind == "prompt":
            messages.append(message("user", str(number)))
        elif kind == "reply":
            ids = draw(st.lists(st.sampled_from("abc"), unique=True))
            messages.append(ModelMessage("assistant", (), tuple(ToolCall(each, str(number), {}) for each in ids)))
            unanswered.update(ids)
        else:
            messages.append(result(kind, str(number)))
            unanswered.remove(kind)
    return messages


@settings(derandomize=True, deadline=None)
@given(chats())
def test_a_completed_chat_answers_each_call_once_before_the_next_prompt_and_loses_nothing(messages):
    completed, waiting = CHAT.completed(messages), []
    for each in completed:
        assert not (waiting and each.role == "user")
        waiting += CHAT.calls_in(each)
        if each.role == "tool":
            waiting.remove(each.tool_call_id)
    assert waiting == []
    kept = [each for each in completed if NO_RESULT not in repr(each)]
    assert sorted(map(id, kept)) == sorted(map(id, messages))
    assert [each for each in kept if each.role != "tool"] == [each for each in messages if each.role != "tool"]
    assert CHAT.completed(completed) == completed


@one_store
async def test_a_chat_to_be_saved_keeps_a_withheld_prompt_unless_a_mask_could_hide_it_from_its_rule(judged_by):
    policy = {"rules": [SECRET], "redact": [{"find": ["card"], "in": ["prompt"]}]}
    turns = chat("The secret?", f"The secret {CARD}", CARD, "Go on")
    async with OpenBoxAgentRTGovernance(**judged_by(policy)) as governance:
        scope = CHAT.run_scope(governance, turns, model="m")
        async with scope:
            saved, shown = CHAT.masked(turns, scope, withholding=False), CHAT.masked(turns, scope)
    assert list(map(text_of, saved)) == ["The secret?", WITHHELD, "<CREDIT_CARD>", "Go on"]
    assert list(map(text_of, shown)) == [WITHHELD, WITHHELD, "<CREDIT_CARD>", "Go on"]


@pytest.mark.parametrize("runtime", ["agent_rt", "openai4s", "openai_agents", "openprogram", "pydantic_ai"])
async def test_a_prompt_that_one_turn_withholds_is_not_lost_from_the_saved_chat(runtime):
    harness, saved = harness_of(runtime), {}

    async def say(prompt, *rules):
        scenario = Scenario(["Fine."] * 10, {"pay": None}, prompt=prompt)
        async with OpenBoxAgentRTGovernance(policy={"rules": list(rules)}, store=":memory:") as governance:
            await harness.chat(governance, scenario, saved)
        return scenario

    for prompt in ("One secret", "Another secret"):
        await say(prompt)
    for prompt in ("Hello", "Go on"):
        later = await say(prompt, SECRET)
        assert "secret" not in later.shown_to_model
        assert "secret" not in str(later.summarised)
    assert "Another secret" in (await say("Once more")).shown_to_model.partition("One secret")[2]


@settings(derandomize=True, deadline=None)
@given(chats(), chats(), st.data())
def test_a_run_that_skips_the_whole_part_of_its_chat_sends_what_a_new_run_would(messages, other, data):
    masks = Masks()
    call = SimpleNamespace(run=SimpleNamespace(masks=masks, chat=ChatScreen(masks)))
    for _ in range(6):
        chat = data.draw(st.sampled_from([messages, messages, messages[:2] + other]))
        chat = chat[: data.draw(st.integers(0, len(chat)))]
        assert CHAT.outgoing(chat, call) == CHAT.completed(chat)


async def test_a_long_run_reads_each_call_once_and_sees_one_that_is_added_in_place(monkeypatch):
    reads, calls_in = [], CHAT.calls_in
    monkeypatch.setattr(CHAT, "calls_in", lambda each: reads.append(each) or calls_in(each))
    async with Governance(policy={}, store=":memory:") as governance, governance.run_scope("Go."):

        async def outgoing(chat):
            async with CHAT.model_call(governance, chat, model=None) as call:
                return CHAT.outgoing(chat, call)

        chat = [message("user", "Go.")]
        for number in map(str, range(30)):
            chat += [ModelMessage("assistant", (), (ToolCall(number, "look", {}),)), result(number, "found")]
            assert await outgoing(chat) == chat
        assert len(reads) == len(chat)
        chat.append(ModelMessage("assistant", (), calls := []))
        assert await outgoing(chat) == chat
        calls.append(ToolCall("late", "look", {}))
        assert NO_RESULT in repr((await outgoing(chat))[-1])
