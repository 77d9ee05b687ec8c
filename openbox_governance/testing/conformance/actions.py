"""Checks that nothing runs before its verdict."""

from openbox_core import errors

from ..script import call
from .scenario import Scenario
from .suite import Trial, expect, expect_equal, proves, raises


def paying() -> Scenario:
    return Scenario([call("pay", amount=5), "Paid."], {"pay": None})


@proves("An allowed call runs once, and is recorded")
async def allow(trial: Trial) -> None:
    scenario = paying()
    expect_equal(await trial.run(scenario), "Paid.", "the final text")
    expect_equal(scenario.calls, [("pay", {"amount": 5})], "the calls that ran")
    judged = [start["activity_input"][0].get("amount") for start in trial.core.find(tool="pay")]
    expect_equal(judged, [5], "the amounts that were judged")
    expect("pay done" in str(trial.completion("pay").get("activity_output")), "the result was not recorded")
    expect_equal(trial.endings(), ["completed"], "the run's ending")


@proves("Each model call is gated once, with its usage recorded")
async def model_calls(trial: Trial) -> None:
    await trial.run(paying())
    prompts = [start["activity_input"][0]["prompt"] for start in trial.core.find(model=True)]
    expect_equal(prompts, ["Hello", "Hello"], "the prompts of the two model calls")
    done = trial.completion("llm_call")
    expect_equal(done["activity_output"]["reply_text"], "Paid.", "the recorded reply")
    expect(done.get("total_tokens", 0) > 0, "no token usage was recorded")


@proves("A blocked prompt never reaches the model")
async def blocked_prompt(trial: Trial) -> None:
    trial.core.on(model=True).block()
    scenario = paying()
    with raises(errors.GovernanceBlockedError):
        await trial.run(scenario)
    expect_equal(scenario.requests, [], "the model's requests")


@proves("A blocked call does not run")
async def block(trial: Trial) -> None:
    trial.core.on(tool="pay").delay(0.05).block()
    scenario = paying()
    with raises(errors.GovernanceBlockedError):
        await trial.run(scenario)
    expect_equal((scenario.ran, trial.endings()), ([], ["failed"]), "the calls that ran, and the ending")


@proves("Under `tell_model` the model hears why, and goes on")
async def tell_model(trial: Trial) -> None:
    trial.core.on(tool="pay").block("Over the limit.")
    scenario = paying()
    expect_equal(await trial.run(scenario, on_tool_block="tell_model"), "Paid.", "the final text")
    expect_equal(scenario.ran, [], "the calls that ran")
    expect("Over the limit." in scenario.shown_to_model, "the model was not told the reason")


@proves("A halt ends the run")
async def halt(trial: Trial) -> None:
    trial.core.on(tool="pay").halt()
    scenario = Scenario([call("pay"), call("look"), "Done."], {"pay": None, "look": None})
    with raises(errors.GovernanceHaltError):
        await trial.run(scenario, on_tool_block="tell_model")
    expect_equal((scenario.ran, trial.endings()), ([], ["terminated"]), "the calls that ran, and the ending")


@proves("A call waits for its approval; a rejected one never runs")
async def approval(trial: Trial) -> None:
    trial.core.on(tool="pay").approve(on_poll=3)
    scenario = Scenario([call("pay"), "Paid."], {"pay": lambda _: f"after {len(trial.core.polls)} polls"})
    await trial.run(scenario)
    expect("after 3 polls" in scenario.shown_to_model, "the call did not wait for its approval")
    trial.core.on(tool="pay").reject()
    scenario = paying()
    with raises(errors.ApprovalRejectedError):
        await trial.run(scenario)
    expect_equal(scenario.ran, [], "the calls that ran after a rejection")


@proves("An outage refuses the call, unless `fail_open`")
async def outage(trial: Trial) -> None:
    trial.core.on(tool="pay").down()
    scenario = paying()
    with raises(errors.GovernanceAPIError):
        await trial.run(scenario, on_tool_block="tell_model")
    expect_equal(scenario.ran, [], "the calls that ran in an outage")
    await trial.run(scenario, on_api_error="fail_open")
    expect_equal(scenario.ran, ["pay"], "the calls that ran under fail_open")
    expect(trial.completion("pay").get("metadata", {}).get("unchecked") is True, "the record does not say unchecked")


@proves("Calls in one reply each get their own verdict")
async def parallel_calls(trial: Trial) -> None:
    trial.core.on(tool="pay", where=lambda start: start["activity_input"][0].get("amount") == 2).block()
    scenario = Scenario([[call("pay", amount=amount) for amount in (1, 2, 3)], "Done."], {"pay": None})
    await trial.run(scenario, on_tool_block="tell_model")
    expect_equal(sorted(args["amount"] for _, args in scenario.calls), [1, 3], "the amounts that were paid")
    expect_equal(len({start["run_id"] for start in trial.core.find(tool="pay")}), 1, "the number of runs")
