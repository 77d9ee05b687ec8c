"""Checks of redaction, in both directions, and of streams."""

from typing import Any

from ..script import call
from .scenario import Scenario, Seen
from .suite import Trial, expect, expect_equal, proves

CARD = "4111 1111 1111 1111"


def masking(*places: str) -> dict[str, Any]:
    return {"redact": [{"find": ["card"], "in": list(places)}]}


@proves("The model gets a masked prompt, in every turn")
async def masked_prompt(trial: Trial) -> None:
    earlier = [Seen("user", "Use 5555 5555 5555 4444"), Seen("assistant", "Noted.")]
    scenario = Scenario([call("look"), "Done."], {"look": None}, prompt=f"Or {CARD}", history=earlier)
    await trial.run(scenario, policy=masking("prompt"))
    expect_equal(len(scenario.requests), 2, "the number of model calls")
    expect("4111" not in scenario.shown_to_model, "the model saw the card number in the prompt")
    expect("5555" not in scenario.shown_to_model, "the model saw the card number in an earlier turn")
    expect("Or <" in scenario.shown_to_model, "the model did not get the rest of the prompt")


@proves("A tool gets masked arguments")
async def masked_arguments(trial: Trial) -> None:
    trial.core.on(tool="send").redact(CARD, "<CARD>")
    scenario = Scenario([call("send", text=f"Card {CARD}", amount=1), "Done."], {"send": None})
    await trial.run(scenario)
    expect_equal(scenario.calls, [("send", {"text": "Card <CARD>", "amount": 1})], "the call that ran")


@proves("The model gets a masked result")
async def masked_result(trial: Trial) -> None:
    scenario = Scenario([call("look"), "Done."], {"look": lambda _: {"card": CARD, "name": "kept"}})
    await trial.run(scenario, policy=masking("tool_result"))
    expect("kept" in scenario.shown_to_model, "the model did not get the result")
    expect("4111" not in scenario.shown_to_model, "the model saw the card number in the result")


@proves("The caller gets a masked reply")
async def masked_reply(trial: Trial) -> None:
    reply = await trial.run(Scenario([f"It is {CARD}."]), policy=masking("reply"))
    expect(str(reply).startswith("It is <") and "4111" not in str(reply), f"the reply was {reply!r}")


@proves("A streamed run is governed")
async def streams(trial: Trial) -> None:
    scenario = Scenario([call("look"), "All is well."], {"look": None}, stream=True)
    expect_equal(await trial.run(scenario), "All is well.", "the final text")
    expect_equal("".join(scenario.chunks), "All is well.", "the streamed text")
    expect(len(scenario.chunks) > 1, "a stream that nothing screens was held back")
    expect_equal((len(trial.core.find(model=True)), len(trial.core.find(tool="look"))), (2, 1), "the gated calls")
    expect_equal(trial.completion("llm_call")["activity_output"]["reply_text"], "All is well.", "the recorded reply")


@proves("A screened stream is held back until it is judged")
async def masked_stream(trial: Trial) -> None:
    scenario = Scenario([f"It is {CARD}."], stream=True)
    await trial.run(scenario, policy=masking("reply"))
    read = "".join(scenario.chunks)
    expect(read.startswith("It is <") and not any(map(str.isdigit, read)), f"the reader got {read!r}")
