"""Redaction from end to end: a real loop, an embedded policy and a store on disk."""

import asyncio
import copy
import logging
import sqlite3
import threading
from dataclasses import replace

import httpx
import pytest
from agent_rt import ContentPart, ModelMessage, ModelRequest, ToolCall

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance, OpenBoxError
from openbox_governance.runtimes.agent_rt import messages as translation
from openbox_governance.testing import ScriptedModel, call
from tests.agents import AGENT, Tools, loop_of, message, text_of, user
from tests.audit.trail import bytes_of
from tests.observe.conftest import otel  # noqa: F401
from tests.waiting import pending

CARD, EMAIL = "4111111111111111", "ann.private@example.com"
PLACES = ["record", "prompt", "tool_args", "tool_result", "reply"]


@pytest.fixture
def govern(request, store_address, caplog):
    """After the test, neither value may be anywhere in what was recorded, heard, traced or logged."""
    traces, built, heard = request.getfixturevalue("otel"), [], []
    caplog.set_level(logging.DEBUG, "openbox_governance")

    def build(*places, rules=(), **options):
        policy = {"rules": list(rules), "redact": [{"find": ["card", "email"], "in": list(places)}]}
        built.append(OpenBoxAgentRTGovernance(policy=policy, store=store_address, trace_content=True, **options))
        built[-1].subscribe(heard.append)
        return built[-1]

    yield build
    for governance in built:
        governance.close()
    seen = {
        "store": bytes_of(store_address).decode("latin-1"),
        "listeners": repr(heard),
        "spans": "".join(span.to_json() for span in traces.spans),
    }
    assert all(seen.values())
    seen["logs"] = "".join(record.getMessage() for record in caplog.get_records("call"))
    assert [where for where, text in seen.items() if CARD in text or "ann.private" in text] == []


def part(text=None, data=None):
    return ContentPart(type="text" if data is None else "json", text=text, data=data)


def is_clean(value):
    return CARD not in repr(value) and EMAIL not in repr(value)


async def test_every_turn_and_part_is_masked_on_every_call_and_the_callers_messages_are_unchanged(govern):
    messages = [
        message("user", f"My card is {CARD}"),
        ModelMessage("assistant", (part(f"Got {CARD}"),), (ToolCall("c0", "look", {"card": CARD}),)),
        ModelMessage("tool", (part("ok"),), tool_call_id="c0"),
        ModelMessage("user", (part("And"), part(f"mail {EMAIL}"), part(EMAIL, {"deep": [{"n": int(CARD)}]}))),
    ]
    before, loop = copy.deepcopy(messages), loop_of(["earlier", call("look"), "done"], Tools("look"))
    await govern("prompt").govern_loop(loop).run(AGENT, messages)
    first, second = loop.provider.requests
    assert is_clean([first, second])
    assert second.messages[-3].content == (
        part("And\nmail <EMAIL_ADDRESS>"),
        part("<EMAIL_ADDRESS>", {"deep": [{"n": "<CREDIT_CARD>"}]}),
    )
    assert second.messages[-5].tool_calls == (ToolCall("c0", "look", {"card": "<CREDIT_CARD>"}),)
    assert messages == before


async def test_the_system_message_goes_to_the_model_as_written(govern):
    loop = loop_of(["done"])
    await govern("prompt").govern_loop(loop).run(replace(AGENT, instructions=f"Sign as {EMAIL}"), user(CARD))
    assert [text_of(turn) for turn in loop.provider.requests[0].messages] == [f"Sign as {EMAIL}", "<CREDIT_CARD>"]


@pytest.mark.parametrize("place", PLACES)
async def test_each_place_masks_its_own_value_and_no_other(govern, place):
    tools = Tools(pay=lambda _: f"paid {CARD}")
    loop = loop_of([call("pay", order={"cards": [CARD]}), f"Used {CARD}"], tools)
    governance = govern(place)
    with governance.context(session_id=EMAIL, customer={"card": int(CARD)}):
        result = await governance.govern_loop(loop).run(AGENT, user(f"Use {CARD}"))
    sent = loop.provider.requests[1].messages
    got = {"prompt": sent[1], "tool_args": tools.calls, "tool_result": sent[-1], "reply": result.messages[-1]}
    assert {name for name, value in got.items() if is_clean(value)} == {place} - {"record"}
    assert place == "record" or "<CREDIT_CARD>" in repr(got[place])


@pytest.mark.parametrize(
    "result",
    [
        {"content": [{"type": "text", "text": f"card {CARD}"}], "structuredContent": {"card": int(CARD)}},
        [part(f"card {CARD}"), part(data={"card": CARD})],
        {"output": CARD, EMAIL: CARD},
        ValueError(f"{CARD} was declined, {CARD}"),
    ],
)
async def test_a_tool_result_is_masked_in_every_half_and_in_an_error(govern, result):
    def look(_):
        if isinstance(result, Exception):
            raise result
        return result

    loop = loop_of([call("look"), "done"], Tools().add("look", look, error_behavior="return_error"))
    await govern("tool_result").govern_loop(loop).run(AGENT, user())
    told = loop.provider.requests[1].messages[-1]
    assert is_clean(told)
    assert repr(told).count("<CREDIT_CARD>") == 2
    assert not is_clean(result)


async def test_the_reader_of_a_stream_never_sees_a_card_that_is_split_over_chunks(govern):
    events = []

    async def read(event):
        events.append(event)

    await govern("reply").govern_loop(loop_of([f"It is {CARD}."])).run_streaming(AGENT, user(), read)
    assert "".join(event.text for event in events if event.type == "text_delta") == "It is <CREDIT_CARD>."
    assert "1111" not in repr(events)


async def test_conditions_and_approvers_see_real_values_and_an_approvers_note_is_masked(govern):
    when = 'args.to.endsWith(".private@example.com") && prompt.contains("4111")'
    governance = govern(*PLACES, rules=[{"id": "ask", "tool": "mail", "when": when, "verdict": "require_approval"}])
    tools = Tools("mail")
    loop = governance.govern_loop(loop_of([call("mail", to=EMAIL), "done"], tools))
    running = asyncio.ensure_future(loop.run(AGENT, user(CARD)))
    waiting = await pending(governance)
    assert waiting[0].args == {"to": EMAIL}
    governance.approvals.approve(waiting[0].id, by="ops", reason=f"I rang about {CARD}")
    await running
    assert tools.calls == [("mail", {"to": "<EMAIL_ADDRESS>"})]


@pytest.mark.parametrize("when", ["int(args.to) > 1", "{'a': true}[args.to]", "args.to > 1"])
async def test_a_condition_that_fails_does_not_quote_the_value(govern, when):
    governance = govern("record", rules=[{"id": "odd", "tool": "mail", "when": when, "verdict": "block"}])
    with pytest.raises(GovernanceBlockedError, match="odd") as refused:
        await governance.govern_loop(loop_of([call("mail", to=EMAIL)], Tools("mail"))).run(AGENT, user())
    assert is_clean(str(refused.value))


async def test_a_refusal_quotes_a_path_only_as_it_is_recorded(govern, tmp_path):
    refusals = []

    def save(_):
        for _attempt in range(2):  # the second is refused before any verdict
            try:
                (tmp_path / f"{EMAIL}").write_text("x")
            except OpenBoxError as refusal:
                refusals.append(refusal)

    governance = govern("record", rules=[{"id": "no-files", "event": "file", "verdict": "halt"}])
    with pytest.raises(OpenBoxError, match="no-files"):
        await governance.govern_loop(loop_of([call("save")], Tools(save=save))).run(AGENT, user())
    assert "<EMAIL_ADDRESS>" in refusals[0].action
    assert len(refusals) == 2
    assert is_clean([(str(refusal), refusal.action) for refusal in refusals])


async def test_a_refusal_quotes_a_url_only_as_it_is_recorded(govern, fake_core):
    def fetch(_):
        httpx.get(f"{fake_core.options['api_url']}/{CARD}", params={"to": EMAIL}, trust_env=False)

    governance = govern("record", rules=[{"id": "no-web", "event": "http", "verdict": "block"}])
    with pytest.raises(GovernanceBlockedError, match="no-web") as refused:
        await governance.govern_loop(loop_of([call("fetch")], Tools(fetch=fetch))).run(AGENT, user())
    assert CARD not in str(refused.value)
    assert "ann.private" not in str(refused.value)


async def test_a_tools_own_exception_is_masked_in_the_record(govern):
    governance = govern("record")
    with pytest.raises(ValueError, match=CARD):
        async with governance.activity("pay", {}):
            raise ValueError(f"{CARD} was declined")


@pytest.mark.parametrize("place", PLACES[1:])
async def test_a_value_over_10_mb_is_refused_and_never_passed_on(govern, place):
    big = dict.fromkeys(PLACES, "small") | {place: CARD + " " * 10 * 2**20}
    tools = Tools(look=lambda _: big["tool_result"])
    loop = loop_of([call("look", text=big["tool_args"]), big["reply"]], tools)
    with pytest.raises(GovernanceBlockedError, match="10 MB"):
        await govern(place).govern_loop(loop).run(AGENT, user(big["prompt"]))
    assert is_clean([loop.provider.requests, tools.calls])


async def test_a_long_run_reads_each_turn_a_few_times_however_long_it_gets(govern, monkeypatch):
    reads, values_of = [], translation.CHAT.values_of
    monkeypatch.setattr(translation.CHAT, "values_of", lambda turn: reads.append(turn) or values_of(turn))
    governance, model, turns = govern("prompt"), ScriptedModel(["ok"] * 100), []
    provider = governance.govern_provider(model)
    async with governance.run_scope():
        for n in range(100):
            turns.append(message("user", f"{n}: {CARD}"))
            turns.append((await provider.complete(ModelRequest(messages=tuple(turns)))).message)
    assert len(reads) <= 4 * len(turns)
    assert [text_of(turn) for turn in model.requests[-1].messages[::2]] == [f"{n}: <CREDIT_CARD>" for n in range(100)]


class Incomparable:
    def __eq__(self, other):
        raise TypeError("as an array does")


@pytest.mark.parametrize("odd", [None, threading.Lock(), Incomparable()], ids=["plain", "lock", "incomparable"])
@pytest.mark.parametrize("in_place", [True, False])
async def test_an_old_turn_that_changes_is_screened_again(govern, in_place, odd):
    governance, model, data = govern("prompt"), ScriptedModel(["ok"]), {"note": "none", "odd": odd}
    provider = governance.govern_provider(model)
    turns = [ModelMessage("user", (part(data=data),)), message("user", EMAIL)]
    async with governance.run_scope():
        for _ in range(3):
            await provider.complete(ModelRequest(messages=turns))
        if in_place:
            data["note"] = CARD
        else:
            turns[0] = message("user", CARD)
        await provider.complete(ModelRequest(messages=turns))
    assert is_clean(model.requests[-1])
    assert "<CREDIT_CARD>" in repr(model.requests[-1])


async def test_a_reason_is_masked_like_the_rest_of_the_record(govern):
    governance = govern(
        "record", rules=[{"id": "no", "tool": "pay", "verdict": "block", "reason": "Ask a@example.com"}]
    )
    with pytest.raises(GovernanceBlockedError, match="Ask <EMAIL_ADDRESS>"):
        await governance.activity("pay", {}).open()


async def test_a_refusal_for_want_of_a_verdict_quotes_no_path(govern, tmp_path, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("disk full")

    with pytest.raises(OpenBoxError, match="file work in save") as refused:
        async with govern("record").activity("save", {}):
            with monkeypatch.context() as patch:
                patch.setattr("openbox_governance.store.records.append", fail)
                (tmp_path / EMAIL).write_text("x")
    assert is_clean(str(refused.value))
