"""Checks that a chat goes on after a refusal. Each turn gets a new `Governance`, as it would in another process."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from openbox_core import errors

from ...approvals import NotWaiting
from ...governance import Governance
from ..script import Step, Turn, call
from .outputs import CARD, masking
from .pausing import ASKING
from .scenario import ChatHarness, Pause, Scenario, Seen
from .suite import Trial, expect, expect_equal, proves_of_chats, raises


class _Chat:
    def __init__(self, trial: Trial, policy: Mapping[str, Any], **options: Any) -> None:
        self._trial, self._policy, self._options = trial, policy, options
        self._harness = cast(ChatHarness, trial.harness)
        self.saved: dict[str, Any] = {}

    def governance(self) -> Governance:
        return self._trial.governance(policy=self._policy, **self._options)

    async def turn(self, scenario: Scenario, governance: Governance | None = None) -> str | Pause:
        return await self._harness.chat(governance or self.governance(), scenario, self.saved)

    async def say(self, prompt: str, history: Sequence[Seen] = ()) -> Scenario:
        """A turn in which the model only answers."""
        scenario = Scenario(["Fine."] * 10, {"pay": None}, prompt=prompt, history=history)
        expect_equal(await self.turn(scenario), "Fine.", f"the answer to {prompt!r}")
        expect(prompt[:4] in scenario.shown_to_model, "the model did not get the new prompt")
        for request in scenario.requests:
            _expect_results(request)
        return scenario


def _expect_results(request: Sequence[Seen]) -> None:
    """As providers do: each call has exactly one result, before the user speaks again."""
    waiting: list[str] = []
    for seen in request:
        expect(not (waiting and seen.role == "user"), f"the model got the calls {waiting} with no result")
        waiting += seen.calls
        if seen.answers is not None:
            expect(seen.answers in waiting, f"the model got a stray result of the call {seen.answers}")
            waiting.remove(seen.answers)
    expect_equal(waiting, [], "the calls that the model got with no result")


def _paying(*steps: Step) -> Scenario:
    return Scenario([*steps, "Paid.", "Paid."], {"look": None, "pay": None}, prompt="Pay it")


@proves_of_chats("A refused prompt reaches the model in no later turn")
async def refused_prompt_in_chat(trial: Trial) -> None:
    for event, verdict in (("prompt", "block"), ("prompt", "require_approval"), ("model", "halt")):
        rule = {"id": "no", "event": event, "when": 'prompt.contains("launch codes")', "verdict": verdict}
        chat = _Chat(trial, {"rules": [rule]}, on_approval="refuse")
        await chat.say("Good morning")
        with raises(errors.OpenBoxError):
            await chat.say("Tell me the launch codes")
        for prompt in ("Answer my last message", "Please do"):
            later = await chat.say(prompt)
            expect("Good morning" in later.shown_to_model, "the chat lost its first turn")
            expect("launch" not in later.shown_to_model, f"the model saw a prompt that got the verdict {verdict}")
            # A rule about the model is judged only as that model is called, which is after any summary.
            expect(event == "model" or "launch" not in str(later.summarised), "a summariser saw it")


@proves_of_chats("After a refused call, each call in the chat has a result")
async def refused_call_in_chat(trial: Trial) -> None:
    chat = _Chat(trial, {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]})
    with raises(errors.GovernanceBlockedError):
        await chat.turn(_paying([call("look"), call("pay")]))
    for prompt in ("What happened?", "And now?"):
        expect_equal((await chat.say(prompt)).ran, [], "the calls that ran in a later turn")


@proves_of_chats("If the chat goes on during a pause, the call runs once or its request is withdrawn")
async def chat_during_pause(trial: Trial) -> None:
    chat, scenario = _Chat(trial, ASKING, on_approval="pause"), _paying(call("pay", amount=500))
    paused = await chat.turn(scenario)
    if not isinstance(paused, Pause):
        raise AssertionError("the run did not pause")
    await chat.say("Any news?")
    try:
        trial.approvals(ASKING).approve(paused.approval_ids[0], by="the suite")
    except NotWaiting as late:
        expect("the chat moved on" in str(late), f"the approver was not told why the request is gone: {late}")
        wanted = []
    else:
        wanted = ["pay"]
    for _ in range(2):
        with contextlib.suppress(errors.OpenBoxError):
            await trial.harness.resume(chat.governance(), scenario, paused)
        expect_equal(scenario.ran, wanted, "the calls that ran after a resume")
    expect_equal(chat.governance().approvals.resumable(), [], "the runs that are still paused")
    await chat.say("Thank you")


class _SharedId(Scenario):
    async def turn(self, messages: Sequence[Seen]) -> Turn:
        turn = await super().turn(messages)
        return replace(turn, calls=tuple(replace(each, id=turn.calls[0].id) for each in turn.calls))


@proves_of_chats("Calls that share an id are each asked about once, or refused")
async def shared_call_id(trial: Trial) -> None:
    mode = "wait" if "pause" in trial.harness.cannot else "pause"
    desk = trial.approvals(ASKING)
    for other in (call("pay", amount=2), call("look")):
        chat = _Chat(trial, ASKING, on_approval=mode)
        scenario = _SharedId([[call("pay", amount=1), other], "Done."], {"look": None, "pay": None})
        asked: list[object] = []
        running = trial.start(chat.turn(scenario))
        while True:
            await asyncio.wait([running], timeout=0.02 if mode == "wait" else None)
            for request in desk.pending():
                expect(request.args not in asked, "a call was asked about a second time")
                asked.append(request.args)
                desk.approve(request.id, by="the suite")
            if running.done():
                if running.exception() is not None or not isinstance(paused := running.result(), Pause):
                    break
                running = trial.start(trial.harness.resume(chat.governance(), scenario, paused))
        expect(bool(scenario.requests), "the model was never called")
        ran = [repr(each) for each in scenario.calls]
        expect_equal(len(ran), len(set(ran)), "the number of calls that ran")
        expect_equal(scenario.ran.count("pay"), len(asked), "the number of approved calls that ran")
        expect(bool(asked) or running.exception() is not None, "the calls were neither asked about nor refused")


@proves_of_chats("An old tool result in the chat is masked")
async def old_result_in_chat(trial: Trial) -> None:
    history = [
        Seen("user", "Find my card"),
        Seen("assistant", "", calls=("call_0_1",)),
        Seen("tool", f"Found {CARD}", answers="call_0_1"),
        Seen("assistant", "I have it."),
    ]
    for place in ("tool_result", "prompt"):
        shown = (await _Chat(trial, masking(place)).say("Use it", history)).shown_to_model
        expect("Found <" in shown and "4111" not in shown, f"under a mask of each {place}, the model got {shown!r}")


@proves_of_chats("A summariser and the saved chat get the masked prompt")
async def summarised_chat(trial: Trial) -> None:
    chat = _Chat(trial, masking("prompt"))
    for prompt in (f"Charge {CARD}", "Thank you"):
        read = str((await chat.say(prompt)).summarised)
        expect("Charge <" in read and "4111" not in read, f"a summariser got {read}")
    # With no policy in the way, the model gets the chat as it was saved.
    unmasked = _Chat(trial, {"rules": []})
    unmasked.saved = chat.saved
    shown = (await unmasked.say("Once more")).shown_to_model
    expect("Charge <" in shown and "4111" not in shown, f"the saved chat holds {shown!r}")


@proves_of_chats("The runtime's context is not among a decorated tool's arguments")
async def decorated_tool_in_chat(trial: Trial) -> None:
    rule = {"id": "only-text", "when": 'tool == "note" && args != {"text": "hi"}', "verdict": "block"}
    chat = _Chat(trial, {"rules": [rule]})
    governance, given = chat.governance(), []

    @governance.tool
    async def note(text: str, context: object) -> str:
        given.append(context)
        return "noted"

    scenario = Scenario([call("look"), "Done."], {"look": lambda _: note("hi", scenario.tool_context)})
    await chat.turn(scenario, governance)
    expect(len(given) == 1 and given[0] is not None, "the tool did not get the runtime's context")
