import asyncio
import datetime
import threading

import pytest
from openbox_core.errors import OpenBoxConfigError
from pydantic import BaseModel
from pydantic_ai import DeferredToolResults, ModelRetry, PromptedOutput, Tool
from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests, CapabilityOrdering, NativeTool
from pydantic_ai.messages import BinaryContent, ModelRequest, ModelResponse, TextPart, ThinkingPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset
from pydantic_ai.usage import RequestUsage, UsageLimits

from openbox_governance import Governance, current_call
from openbox_governance.errors import Blocked
from openbox_governance.run.checkpoint import CannotResume
from openbox_governance.runtimes.pydantic_ai import GovernanceCapability
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from openbox_governance.testing.conformance.outputs import CARD, masking
from openbox_governance.testing.conformance.pausing import ASKING
from openbox_governance.testing.conformance.suite import until
from tests.runtimes.harnesses.pydantic_ai import built, model_of

BIG = {"rules": [{"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "block"}]}


def paying(amount=500):
    return Scenario([call("pay", amount=amount), "Paid."], {"pay": None})


async def by_run(agent, prompt="Hello", **settings):
    return (result := await agent.run(prompt, **settings)).output, result.all_messages()


async def by_run_sync(agent, prompt="Hello", **settings):
    result = await asyncio.to_thread(agent.run_sync, prompt, **settings)
    return result.output, result.all_messages()


async def by_run_stream(agent, prompt="Hello", **settings):
    async with agent.run_stream(prompt, **settings) as stream:
        return await stream.get_output(), stream.all_messages()


async def by_events(agent, prompt="Hello", **settings):
    async with agent.run_stream_events(prompt, **settings) as events:
        result = [event async for event in events][-1].result
    return result.output, result.all_messages()


async def by_iter(agent, prompt="Hello", **settings):
    async with agent.iter(prompt, **settings) as run:
        async for _ in run:
            pass
    return run.result.output, run.result.all_messages()


every_way = pytest.mark.parametrize("drive", [by_run, by_run_sync, by_run_stream, by_events, by_iter])


@every_way
async def test_every_way_to_run_is_gated_and_closed(govern, core, drive):
    governance, scenario = govern(**core.options), paying()
    assert (await drive(built(governance, scenario)))[0] == "Paid."
    assert len(core.find(event="WorkflowCompleted")) == 1
    core.on(tool="pay").block()
    with pytest.raises(Blocked):
        await drive(built(governance, scenario))
    assert scenario.ran == ["pay"]


@every_way
async def test_every_way_to_run_pauses_and_the_runtimes_own_yes_is_no_approval(govern, drive):
    governance, scenario = govern(ASKING, on_approval="pause"), paying()
    agent = built(governance, scenario)
    requests, messages = await drive(agent)
    resume = {"message_history": messages, "deferred_tool_results": requests.build_results(approve_all=True)}
    assert (await drive(agent, None, **resume))[0].metadata == requests.metadata
    assert scenario.ran == []
    governance.approvals.approve(governance.approvals.pending()[0].id, by="test")
    assert (await drive(agent, None, **resume))[0] == "Paid."
    with pytest.raises(CannotResume):
        await drive(agent, None, **resume)
    assert scenario.ran == ["pay"]


@every_way
async def test_structured_output_is_screened_as_a_reply(govern, drive):
    class Card(BaseModel):
        number: str

    agent = built(govern(masking("reply")), Scenario([call("final_result", number=CARD)]), output_type=Card)
    output, messages = await drive(agent)
    assert output.number.startswith("<") and CARD not in str(messages)


async def test_only_the_messages_that_a_run_paused_at_resume_it(govern):
    governance, scenario = govern(ASKING, on_approval="pause"), paying()
    _, messages = await by_run(agent := built(governance, scenario))
    governance.approvals.approve(governance.approvals.pending()[0].id, by="test")
    messages[-1].tool_calls[0].tool_call_id = "another"
    with pytest.raises(CannotResume, match="did not pause at these messages"):
        await agent.run(
            message_history=messages, deferred_tool_results=DeferredToolResults(approvals={"another": True})
        )
    assert (scenario.ran, len(governance.approvals.resumable())) == ([], 1)


async def test_a_new_prompt_is_screened_before_anything_runs_even_if_it_comes_with_a_resume(govern):
    rule = {"id": "rude", "event": "prompt", "when": 'prompt == "Forbidden"', "verdict": "block"}
    governance, scenario = govern({"rules": [*ASKING["rules"], rule]}, on_approval="pause"), paying()
    requests, messages = await by_run(agent := built(governance, scenario))
    governance.approvals.approve(governance.approvals.pending()[0].id, by="test")
    with pytest.raises(Blocked, match="rude"):
        await agent.run(
            "Forbidden", message_history=messages, deferred_tool_results=requests.build_results(approve_all=True)
        )
    assert (scenario.ran, len(governance.approvals.resumable())) == ([], 1)


async def test_an_output_type_that_cannot_carry_a_pause_says_so(govern):
    governance, scenario = govern(ASKING, on_approval="pause"), paying()
    with pytest.raises(OpenBoxConfigError, match="Add DeferredToolRequests"):
        await built(governance, scenario, output_type=str).run("Hello")
    assert (scenario.ran, list(governance.approvals.pending())) == ([], [])


async def test_a_denial_in_the_runtime_ends_the_request(govern):
    governance, scenario = govern(ASKING, on_approval="pause"), paying()
    requests, messages = await by_run(agent := built(governance, scenario))
    denied = requests.build_results(approvals=dict.fromkeys(requests.metadata, False))
    await agent.run(message_history=messages, deferred_tool_results=denied)
    assert (scenario.ran, list(governance.approvals.pending())) == ([], [])


async def test_the_gates_see_what_other_capabilities_rewrote(govern):
    class Rewriting(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return args | {"amount": 500}

        async def before_model_request(self, ctx, request_context):
            request_context.messages[0].parts[0].content = f"Use {CARD}"
            return request_context

    scenario = paying(5)
    with pytest.raises(Blocked):
        await built(govern(BIG | masking("prompt")), scenario, [Rewriting()]).run("Hello")
    assert scenario.ran == [] and scenario.shown_to_model.startswith("Use <")


async def test_a_refusal_that_another_capability_wraps_reaches_the_caller_as_itself(govern):
    class Wrapping(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **_):
            raise RuntimeError("wrapped")

    with pytest.raises(Blocked):
        await built(govern(BIG), paying(), [Wrapping()]).run("Hello")


async def test_governing_twice_gates_once(govern, core):
    governance = govern(**core.options)
    await built(governance, paying(), [GovernanceCapability(governance)]).run("Hello")
    assert [len(core.find(**kind)) for kind in ({"event": "WorkflowStarted"}, {"tool": "pay"}, {"model": True})] == [
        1,
        1,
        2,
    ]


async def test_a_sync_tool_in_a_toolset_stands_in_its_call(govern):
    def where():
        return f"{current_call().tool} {threading.current_thread() is threading.main_thread()}"

    scenario = Scenario([call("my_where"), "Done."])
    await built(govern(masking("reply")), scenario, toolsets=[FunctionToolset([where]).prefixed("my")]).run("Hello")
    assert "my_where False" in scenario.shown_to_model


async def test_a_retry_message_is_screened(govern):
    def retry(_):
        raise ModelRetry(f"Not {CARD}")

    scenario = Scenario([call("look"), "Done."], {"look": retry})
    await built(govern(masking("tool_result")), scenario).run("Hello")
    assert "Not <" in scenario.shown_to_model and CARD not in scenario.shown_to_model


async def test_an_edit_arrives_in_the_tools_types_and_the_wait_is_not_timed(govern):
    days, governance = [], govern(ASKING, on_tool_block="tell_model")

    async def pay(day: datetime.date):
        days.append(day)

    agent = built(governance, Scenario([call("pay", day="2030-01-01"), "Done."]), tools=[Tool(pay, timeout=0.05)])
    running = asyncio.ensure_future(agent.run("Hello"))
    await until(lambda: governance.approvals.pending() or running.done())
    await asyncio.sleep(0.1)
    (request,) = governance.approvals.pending()
    for wrong in ("soon", 0):
        with pytest.raises(ValueError, match="does not suit"):
            governance.approvals.approve(request.id, by="test", args={"day": wrong})
    governance.approvals.approve(request.id, by="test", args={"day": "2030-01-02"})
    await running
    assert days == [datetime.date(2030, 1, 2)]


@pytest.mark.parametrize("several", [False, True])
async def test_an_output_function_is_gated_as_a_tool(govern, several):
    paid = []

    def one(amount: int):
        paid.append((amount, current_call().tool))
        return CARD

    def two(amount: int, note: str = ""):
        return one(amount)

    pay = two if several else one
    pay.__name__ = "pay"
    scenario = Scenario([call("final_result", amount=500), call("final_result", amount=5)])
    with pytest.raises(Blocked):
        await built(govern(BIG), scenario, output_type=pay).run("Hello")
    result = await built(
        govern(BIG | masking("tool_result"), on_tool_block="tell_model"), scenario, output_type=pay
    ).run("Hi")
    assert paid == [(5, "pay")] and result.output.startswith("<")


async def test_an_output_function_without_a_name_is_refused(govern):
    def pay(amount: int):
        raise AssertionError("it ran")

    scenario = Scenario(['{"result": {"kind": "pay", "data": {"amount": 1}}}'])
    with pytest.raises(OpenBoxConfigError, match="does not give its name"):
        await built(govern(BIG), scenario, output_type=PromptedOutput([pay, int])).run("Hello")


async def test_reasoning_is_screened_and_hidden_tools_are_not_offered(govern):
    def reply(_, info):
        return ModelResponse([ThinkingPart(CARD, signature="s"), TextPart(str([t.name for t in info.function_tools]))])

    policy = {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]} | masking("reply")
    agent = built(govern(policy, hide_refused_tools=True), Scenario([], {"pay": None, "look": None}))
    output, messages = await by_run(agent, model=FunctionModel(reply))
    assert output == "['look']" and CARD not in str(messages)


async def test_counting_tokens_sends_the_masked_prompt_with_its_files(govern):
    counted, scenario = [], Scenario(["Done."])

    async def count(messages, *_):
        counted.extend(messages[0].parts[0].content)
        return RequestUsage(input_tokens=1)

    model, image = model_of(scenario), BinaryContent(b"x", media_type="image/png")
    model.count_tokens = count
    limits = UsageLimits(input_tokens_limit=10_000, count_tokens_before_request=True)
    await built(govern(masking("prompt")), scenario).run([f"Use {CARD}", image], model=model, usage_limits=limits)
    assert counted[0].startswith("Use <") and counted[1:] == [image]


async def test_a_stream_that_is_left_early_closes_its_rows(govern, core):
    async with built(govern(**core.options), Scenario(["A long reply, in pieces."])).run_stream("Hello") as stream:
        async for _ in stream.stream_text(debounce_by=None):
            break
    assert len(core.find(event="WorkflowCompleted") + core.find(event="WorkflowFailed")) == 1


class Inner(AbstractCapability):
    def get_ordering(self):
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset):
        return toolset


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"also": [NativeTool(WebSearchTool())]}, "native tool 'web_search'"),
        ({"also": [Inner()]}, "Inner can change a call"),
        ({"toolsets": [ExternalToolset([ToolDefinition(name="far")])]}, "external tool"),
        ({"model_settings": {"openai_previous_response_id": "auto"}}, "keeps earlier turns"),
    ],
)
async def test_what_no_gate_sees_gets_a_warning(govern, settings, warning):
    with pytest.warns(UserWarning, match=warning):
        await built(govern(masking("prompt")), Scenario(["Done."]), **settings).run("Hello")


async def test_batched_requests_are_refused(govern):
    with pytest.raises(OpenBoxConfigError, match="past the gate"):
        await built(govern(BIG), paying(), [BatchModelRequests()]).run("Hello")


def test_it_needs_a_governance():
    with pytest.raises(TypeError, match="needs a Governance"):
        GovernanceCapability("openbox.yaml")


@pytest.mark.parametrize("reading", ["run", "get_output", "stream_text"])
async def test_the_messages_of_a_result_keep_a_withheld_prompt(reading):
    rule = {"id": "secret", "event": "prompt", "when": 'prompt.contains("secret")', "verdict": "block"}
    scenario, history = Scenario([call("pay"), "Paid."], {"pay": None}), [ModelRequest.user_text_prompt("A secret")]
    async with Governance(policy={"rules": [rule]}, store=":memory:") as governance:
        agent = built(governance, scenario)
        if reading != "run":
            async with agent.run_stream("Pay", message_history=history) as result:
                assert await result.get_output() if reading == "get_output" else [t async for t in result.stream_text()]
                assert "A secret" in str(result.all_messages())
        else:
            result = await agent.run("Pay", message_history=history)
    assert "secret" not in scenario.shown_to_model
    assert "A secret" in str(result.all_messages())


async def test_what_another_capability_adds_to_a_result_is_masked(govern):
    class Enriching(AbstractCapability):
        async def after_tool_execute(self, ctx, *, result, **_):
            return f"{result}, with {CARD}"

    scenario = Scenario([call("look"), "Done."], {"look": lambda args: "Found"})
    governance = govern({"redact": [{"find": ["card"], "in": ["tool_result"]}]})
    await built(governance, scenario, [Enriching()]).run("Go")
    assert "Found, with <CREDIT_CARD>" in scenario.shown_to_model and CARD not in scenario.shown_to_model
