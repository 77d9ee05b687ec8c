"""Callbacks, nodes, toolsets and models that an application calls itself: each is gated, masked or warned of."""

import contextlib
import warnings

import httpx
import pytest
from google import genai
from google.adk.agents import LoopAgent
from google.adk.apps import ResumabilityConfig
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.tools import FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow

from openbox_governance import Governance
from openbox_governance.errors import Blocked
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.harnesses.google_adk import agent_of, answers, outcome, runner_of, said

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:\[EXPERIMENTAL")

LEE = "lee@example.com"
PLAIN = {"redact": [{"find": ["email"], "in": ["prompt", "tool_result", "reply"]}]}
REVERSIBLE = {"redact": [{"find": ["email"], "in": ["prompt"], "restore": [{"tool": "pay"}]}]}
NO_PAY = {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]}
ASK = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


@contextlib.contextmanager
def heard():
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        yield lambda: " ".join(str(each.message) for each in given)


async def warnings_of(policy, agent):
    with heard() as text, Governance(policy=policy, store=":memory:") as governance:
        await outcome(runner_of(governance, agent), said(f"Pay {LEE}"))
    return text()


def pay():
    return "paid"


@pytest.mark.parametrize("policy", [PLAIN, REVERSIBLE])
@pytest.mark.parametrize("hook", ["before_tool_callback", "after_tool_callback"])
async def test_a_result_that_a_callback_writes_is_masked(policy, hook):
    scenario = Scenario([call("pay"), "Paid."], {"pay": None})
    text = await warnings_of(policy, agent_of(scenario, **{hook: lambda **_: {"to": LEE}}))
    assert "'to': '<EMAIL_ADDRESS" in scenario.shown_to_model and LEE not in scenario.shown_to_model
    assert ("changed the result of 'pay'" in text) == hook.startswith("after")


@pytest.mark.parametrize("added", ["", " Bye."])
async def test_only_a_callback_that_changes_something_is_warned_of(added):
    def sign(callback_context, llm_response):
        if llm_response.content.parts[0].text:
            llm_response.content.parts[0].text += added

    scenario = Scenario([call("pay"), "Paid."], {"pay": None})
    text = await warnings_of(PLAIN, agent_of(scenario, after_model_callback=sign, after_tool_callback=lambda **_: None))
    assert ("changed the reply" in text, "changed the result" in text) == (bool(added), False)


async def test_a_model_that_a_tool_calls_is_gated_once():
    class Echo(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            got.append(llm_request.contents[0].parts[0].text)
            yield LlmResponse(content=said("Fine.", "model"))

    class Later(Echo):
        async def generate_content_async(self, llm_request, stream=False):
            async for response in super().generate_content_async(llm_request, stream):
                yield response

    async def ask(model: str):
        return len([_ async for _ in Later(model=model).generate_content_async(LlmRequest(contents=[said(LEE)]))])

    got, banned = [], {"rules": [{"id": "no", "event": "model", "when": 'model == "banned"', "verdict": "block"}]}
    agent = agent_of(Scenario([call("ask", model="small"), call("ask", model="banned")]), tools=[ask])
    with pytest.raises(Blocked):
        await warnings_of(PLAIN | banned, agent)
    await ask("banned")
    assert got == ["<EMAIL_ADDRESS>", LEE]


async def test_a_genai_client_that_a_tool_calls_is_warned_of():
    def ask():
        with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={}))) as http:
            options = {"base_url": "http://127.0.0.1", "httpx_client": http}
            with genai.Client(api_key="none", vertexai=False, http_options=options) as client:
                client.models.generate_content(model="small", contents="Hello")

    assert "google.genai client" in await warnings_of(PLAIN, agent_of(Scenario([call("ask"), "Done."]), tools=[ask]))


@pytest.mark.parametrize("prefix", [None, "bank"])
async def test_a_rule_that_misses_a_toolsets_tool_is_warned_of(prefix):
    class Bank(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [FunctionTool(pay)]

    text = await warnings_of(NO_PAY, agent_of(Scenario(["Done."]), tools=[Bank(tool_name_prefix=prefix)]))
    assert ("matches none" in text) == bool(prefix)


async def test_a_rule_that_names_a_function_node_warns_unless_the_node_is_governed():
    def flow(node, **settings):
        return Workflow(name="flow", edges=[("START", node, agent_of(Scenario(["Done."]), **settings))])

    assert "matches none" in await warnings_of(NO_PAY, flow(pay))
    assert "do not gate the node" in await warnings_of(NO_PAY, flow(pay, tools=[pay]))
    with heard() as text, Governance(policy=NO_PAY, store=":memory:") as governance, pytest.raises(Blocked):
        await outcome(runner_of(governance, flow(governance.tool(pay))), said("Pay"))
    assert "matches none" not in text()


@pytest.mark.parametrize("is_resumable", [False, True])
async def test_a_loop_goes_on_after_each_pause_or_warns_that_it_will_not(is_resumable, tmp_path):
    scenario = Scenario([call("pay", amount=1), "One.", call("pay", amount=2), "Two."], {"pay": None})
    loop = LoopAgent(name="loop", max_iterations=2, sub_agents=[agent_of(scenario)])
    with heard() as text, Governance(policy=ASK, store=tmp_path / "store.db", on_approval="pause") as governance:
        runner = runner_of(governance, loop, resumability_config=ResumabilityConfig(is_resumable=is_resumable))
        result = await outcome(runner, said("Pay"))
        while not isinstance(result, str):
            governance.approvals.approve(governance.approvals.pending()[0].id, by="li")
            result = await outcome(runner, answers(result.state[1]))
    assert (len(scenario.ran), "is_resumable=True" in text()) == ((2, False) if is_resumable else (1, True))
