"""Which model the rules see, and what a call adds to a budget. Embedded, and behind the server."""

import asyncio
import contextlib
import warnings

import pytest

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter
from openbox_governance.authoring.replay import replay
from openbox_governance.engine import LivePolicy, preparing
from openbox_governance.policy import load_policy
from openbox_governance.runtimes import Reply
from tests.serving import WireEngine, event, tool_start

pytestmark = pytest.mark.only_on("sqlite", "it is not about the store")

PRICES = {"*": {"input": 1, "output": 1}}
COSTED = {"budgets": {"cost_usd": 5}, "prices": PRICES}
COUNTED = Reply("Hi", input_tokens=3, output_tokens=2)


def rule(when, **more):
    return {"id": "models", "event": "model", "when": when, "verdict": "block"} | more


@pytest.fixture
def under(judged_by):
    with contextlib.ExitStack() as stack:
        yield lambda policy: stack.enter_context(Governance(**judged_by(policy)))


def ask(governance, model="house", reply=COUNTED, prompt="hi"):
    with governance.model_call(prompt, model=model) as call:
        call.reply = reply


def differences(policy, store):
    return [each for each in replay(load_policy(policy), store, Filter()) if each.differs]


@pytest.mark.parametrize(("model", "reason"), [("banned", '"models" blocks'), (None, "does not say which model")])
def test_a_prescreen_with_no_model_lets_no_model_past_the_rules(under, store, model, reason):
    governance = under(policy := {"rules": [rule('model == "banned"')]})
    with pytest.raises(GovernanceBlockedError, match=reason), governance.run_scope("hi"):
        ask(governance, model)
    assert not differences(policy, store)


@pytest.mark.parametrize("limited", ["model", "prompt"])
def test_a_prescreen_with_no_model_passes_an_allow_list_and_counts_once(under, store, limited):
    once = {"id": "once", "event": limited, "limit": {"max": 1}, "verdict": "block"}
    governance = under(policy := {"rules": [rule('model != "house"'), once], "budgets": {"model_calls": 1}})
    with contextlib.ExitStack() as stack:
        stack.enter_context(governance.run_scope("hi"))
        ask(governance)
        with pytest.raises(GovernanceHaltError, match="model_calls"):
            ask(governance)
        with contextlib.suppress(GovernanceHaltError):
            stack.close()
    assert not differences(policy, store)


@pytest.mark.parametrize("asked_about", ["model", "prompt"])
async def test_a_prescreen_with_no_model_asks_nobody_twice(under, store, asked_about):
    when = {"model": 'model == "house"', "prompt": 'prompt == "hi"'}[asked_about]
    governance = under({"rules": [rule(when, event=asked_about, verdict="require_approval")]})

    def run():
        with governance.run_scope("hi"):
            with governance.run_scope(agent_name="helper"):
                ask(governance, "small", prompt="look")
            ask(governance)

    desk, asked, running = Approvals(store), [], asyncio.ensure_future(asyncio.to_thread(run))
    while not (await asyncio.wait([running], timeout=0.02))[0]:
        for request in desk.pending():
            asked.append(request.id)
            desk.approve(request.id, by="kim")
    running.result()
    assert len(asked) == 1
    with store.read() as tx:
        assert tx.execute("SELECT max(model_calls) FROM runs").fetchone() == (2,)


def test_a_prescreen_that_knows_its_model_is_the_first_calls_only_gate(under, store):
    governance = under({"rules": [rule('model != "house"')]})
    with governance.run_scope("hi", model="house"):
        ask(governance)
    with store.read() as tx:
        assert tx.execute("SELECT count(*) FROM records WHERE kind = 'model'").fetchone() == (1,)


SILENT = [Reply("Hi"), Reply("Hi", input_tokens=0, output_tokens=0, total_tokens=0, cost_usd=0.0)]


@pytest.mark.parametrize("reply", SILENT)
@pytest.mark.parametrize(
    ("policy", "refusal"),
    [
        (COSTED | {"budgets": {"cost_usd": 5, "tokens": 100}}, GovernanceHaltError),
        ({"rules": [rule("run.tokens > 100")]}, GovernanceBlockedError),
        ({"rules": [rule("run.cost_usd > 5")], "prices": PRICES}, GovernanceBlockedError),
    ],
)
def test_a_silent_model_disarms_no_budget_or_rule(under, store, policy, refusal, reply):
    governance = under(policy)

    def run():
        with governance.run_scope():
            ask(governance)
            with governance.run_scope(agent_name="helper"):
                ask(governance, reply=reply)
            ask(governance)

    with pytest.warns(UserWarning, match="did not report"), pytest.raises(refusal, match="did not report"):
        run()
    assert not differences(policy, store)


@pytest.mark.parametrize(
    "policy",
    [
        {"budgets": {"tokens": 100}},
        {"rules": [rule("run.tokens > 100 || run.unpriced_calls > 5")]},
        COSTED | {"prices": {"house": {"input": 0, "output": 0}}},
    ],
)
def test_a_silent_model_warns_where_the_run_may_go_on(under, policy):
    governance = under(policy)
    with governance.run_scope():
        for _ in range(2):
            with pytest.warns(UserWarning, match="house did not report"):
                ask(governance, reply=Reply("Hi"))


def test_the_agent_hears_that_only_tokens_bound_its_cost(under):
    governance = under({"budgets": {"cost_usd": 5, "tokens": 100}})
    with governance.run_scope(), pytest.warns(UserWarning, match="Only the token budget") as heard:
        ask(governance)
        ask(governance)
    assert [each.filename.endswith("model_call.py") for each in heard if "Only" in str(each.message)] == [True]


@pytest.mark.filterwarnings("ignore:A call to house")
@pytest.mark.parametrize("error", [GeneratorExit, asyncio.CancelledError, ConnectionError])
async def test_a_stream_that_is_cut_short_halts_a_cost_budget(under, error):
    async def chunks():
        yield "He"

    async def run():
        async with governance.run_scope():
            call = await governance.model_call("hi", model="house").open()
            assert [chunk async for chunk in call.steps(chunks)] == ["He"]
            await call.close(error())
            async with governance.activity("pay"):
                pytest.fail("the tool ran")

    governance = under(COSTED)
    with pytest.raises(GovernanceHaltError, match="cost budget"):
        await run()


def test_a_reply_that_the_agent_refuses_is_counted_and_a_request_that_failed_is_not(under):
    def run():
        with governance.run_scope():
            for reply in (Reply(), COUNTED, COUNTED):
                with contextlib.suppress(ValueError), governance.model_call("hi", model="house") as call:
                    made.append(reply)
                    call.reply = reply
                    raise ValueError

    governance, made = under(COSTED | {"budgets": {"cost_usd": 5, "tokens": 4}}), []
    with (
        warnings.catch_warnings(action="error", category=UserWarning),
        pytest.raises(GovernanceHaltError, match="tokens"),
    ):
        run()
    assert len(made) == 2


def test_records_from_before_models_and_usage_could_be_unknown_replay_as_they_were_judged(store, monkeypatch):
    policy = COSTED | {"rules": [rule('model == "banned"')]}
    about = {"activity_id": "m", "activity_type": "llm_call"}
    with monkeypatch.context() as earlier:
        earlier.setattr(preparing, "read_arrival", lambda _, event: event)
        judge = WireEngine(LivePolicy(policy), store)
        for sent in (
            event("ActivityStarted", **about, activity_input=[{"prompt": "hi"}]),
            event("ActivityCompleted", **about, input_tokens=0, output_tokens=0),
            tool_start("PromptSubmission"),
        ):
            assert judge.evaluate(sent)["verdict"] == "allow"
    assert not differences(policy, store)


@pytest.mark.parametrize(
    "usage",
    [
        {"total_tokens": 9},
        {"input_tokens": 0, "output_tokens": 0, "total_tokens": 9},
        {"input_tokens": 0, "output_tokens": 9},
    ],
)
def test_a_call_that_reports_no_input_has_no_known_cost(under, usage):
    governance = under(COSTED)
    with pytest.raises(GovernanceHaltError, match="cost_usd"), governance.run_scope():
        ask(governance, reply=Reply("Hi", **usage))
        ask(governance)


def test_tokens_that_are_only_in_the_total_are_priced_as_output(under):
    governance = under({"budgets": {"cost_usd": 5}, "prices": {"*": {"input": 0, "output": 1}}})
    with pytest.raises(GovernanceHaltError, match="cost_usd"), governance.run_scope():
        ask(governance, reply=Reply("Hi", input_tokens=1, output_tokens=1, total_tokens=6_000_000))
        ask(governance)


def test_a_prompt_that_is_rewritten_after_its_prescreen_counts_once(under, store):
    once = {"id": "once", "event": "prompt", "limit": {"max": 1}, "verdict": "block"}
    governance = under(policy := {"rules": [once]})
    with governance.run_scope("hi", model="house"):
        ask(governance, prompt="hi, with the docs")
    with pytest.raises(GovernanceBlockedError, match="once"):
        ask(governance)
    assert not differences(policy, store)


def test_a_limit_that_reads_the_prompt_still_judges_the_rewritten_text(under):
    never = {"id": "never", "event": "prompt", "when": 'prompt == "wire"', "limit": {"max": 0}, "verdict": "block"}
    governance = under({"rules": [never]})
    with pytest.raises(GovernanceBlockedError, match="never"), governance.run_scope("hi", model="house"):
        ask(governance, prompt="wire")
