"""What is judged is what is sent, and no other route to a model is silent."""

import asyncio
import copy
import json
import warnings

import agents
import anthropic
import httpx2
import openai
import pydantic_ai
import pytest
from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxConfigError
from openbox_governance.runtimes import langgraph
from openbox_governance.runtimes.openai_agents import GovernedRunner
from openbox_governance.runtimes.pydantic_ai import GovernanceCapability
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from openbox_governance.testing.loopback import HttpReply
from openbox_governance.testing.script import Turn
from tests.runtimes.clients.apis import MODEL, NO_TLS, Chat, Messages, Responses
from tests.runtimes.clients.either import BANNED, CARD, MASKING, entered, got, user
from tests.waiting import pending

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()


async def test_extra_body_is_judged_and_masked(wire, api, is_async):
    client, endpoint = wire(api, policy=MASKING | BANNED, is_async=is_async)
    create, extra = api.resource(client).create, api.request(user(f"Use {CARD}"), vendor={"top_k": 1})
    given = copy.deepcopy(extra)
    await got(create(**api.request(user("Hi"), model="banned"), extra_body=extra))
    with pytest.raises(GovernanceBlockedError):
        await got(create(**api.request(user("Hi")), extra_body={"model": "banned"}))
    assert endpoint.bodies == [json.loads(json.dumps(extra).replace(CARD, "<CREDIT_CARD>"))] and extra == given


async def test_copies_are_governed_and_the_original_is_not(wire, api, is_async):
    client, endpoint = wire(api, policy=BANNED, is_async=is_async)
    request = api.request(user("Hi"), model="banned")
    copies = [client.with_options(timeout=5).copy(), client.copy().with_options(), copy.copy(client)]
    copies += [client.with_raw_response, api.govern(client, endpoint.governance)]
    if isinstance(api, Messages):
        copies += [client.copy(middleware=each) for each in ([], None, anthropic.not_given)]
    for each in [*copies, *([] if isinstance(api, Chat) else [client.beta])]:
        with pytest.raises(GovernanceBlockedError):
            await got(api.resource(each).create(**request))
    assert endpoint.bodies == [] and type(client) is type(endpoint.plain)
    assert api.text(await got(api.resource(endpoint.plain.copy()).create(**request))) == "Fine."


def test_a_client_that_is_governed_twice_meets_each_policy_once(wire, fake_core, api):
    client, endpoint = wire(api)
    with Governance(policy=MASKING, store="other.db") as other:
        twice = api.govern(api.govern(client, endpoint.governance), other)
        api.resource(twice).create(**api.request(user(CARD)))
    assert len(fake_core.find(model=True)) == 1 and "4111" not in str(endpoint.bodies)


def test_a_call_outside_any_run_is_a_run_of_its_own(wire, fake_core, api):
    client, endpoint = wire(api)
    api.resource(client).create(**api.request(user("Hi")))
    endpoint.governance.close()
    kinds = ["WorkflowStarted", "SignalReceived", "ActivityStarted", "ActivityCompleted", "WorkflowCompleted"]
    assert [event["event_type"] for event in fake_core.events if not event.get("spans")] == kinds


def test_anthropics_middleware_cannot_change_a_request_after_its_verdict(wire):
    def fall_back(request, call_next):
        return call_next(request.copy(body=request.json | {"model": "banned"}))

    for before in ([fall_back], []):
        client, endpoint = wire(MESSAGES, policy=BANNED, client={"middleware": before})
        with pytest.raises(GovernanceBlockedError):
            (client if before else client.with_middleware(fall_back)).messages.create(**MESSAGES.request(user("Hi")))
        assert endpoint.bodies == []


def test_a_model_that_the_body_does_not_choose_is_not_taken_from_it(wire):
    client, endpoint = wire(MESSAGES, policy=BANNED)
    with pytest.raises(GovernanceBlockedError):
        client.beta.messages.create(**MESSAGES.request(user("Hi")), fallbacks=[{"model": "banned"}])
    where = {"azure_endpoint": endpoint.url, "azure_deployment": "banned", "api_version": "1", "api_key": "none"}
    azure = CHAT.govern(openai.AzureOpenAI(**where, http_client=httpx2.Client(**NO_TLS)), endpoint.governance)
    with pytest.raises(GovernanceBlockedError):
        azure.chat.completions.create(**CHAT.request(user("Hi")))
    assert endpoint.bodies == []


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("AnthropicVertex", {"region": "r", "project_id": "p", "access_token": "none"}),
        ("AnthropicBedrock", {"aws_region": "r", "api_key": "none"}),
        ("AnthropicFoundry", {"api_key": "none"}),
    ],
)
def test_anthropics_cloud_clients_are_governed(wire, kind, options):
    _, endpoint = wire(MESSAGES, CARD, MASKING)
    with getattr(anthropic, kind)(base_url=endpoint.url, http_client=httpx2.Client(**NO_TLS), **options) as plain:
        client = MESSAGES.govern(plain, endpoint.governance).with_options(max_retries=0)
        assert MESSAGES.text(client.messages.create(**MESSAGES.request(user(CARD)))) == "<CREDIT_CARD>"
    assert endpoint.bodies[0]["messages"] == user("<CREDIT_CARD>")


def test_a_retry_is_masked_too_and_every_row_closes(wire, fake_core, api):
    fake_core.on(model=True).redact(CARD, "<CARD>")
    client, endpoint = wire(api, client={"max_retries": 1})
    replies = iter([HttpReply({}, 500, {"retry-after-ms": "1"}), HttpReply(api.whole(Turn("Fine.")))])
    endpoint.reply = lambda _: next(replies)
    with endpoint.governance.run_scope():
        assert api.text(api.resource(client).create(**api.request(user(CARD)))) == "Fine."
    fake_core.assert_closed()
    assert str(endpoint.bodies).count("<CARD>") == 2


def parts(kind):
    return [{"type": kind, "text": "One\nline"}, {"type": "image"}, {"type": kind, "text": CARD, "cache_control": {}}]


ARGUMENTS = json.dumps({"card": CARD})
DOCUMENT = {"type": "document", "source": {"type": "text", "data": CARD}}
CHATS = {
    Chat: [
        *user(parts("text")),
        {"role": "assistant", "content": CARD, "tool_calls": [{"id": "1", "function": {"arguments": ARGUMENTS}}]},
        {"role": "tool", "tool_call_id": "1", "content": parts("text")},
        {"role": "assistant", "tool_calls": [{"id": "2", "custom": {"input": f"Use {CARD}"}}]},
        {"role": "tool", "tool_call_id": "2", "content": CARD},
    ],
    Responses: [
        *user(parts("input_text")),
        {"role": "assistant", "content": [{"type": "refusal", "refusal": CARD}]},
        {"type": "function_call", "call_id": "1", "arguments": ARGUMENTS},
        {"type": "custom_tool_call", "call_id": "2", "input": f"Use {CARD}"},
        {"type": "function_call_output", "call_id": "1", "output": parts("input_text")},
        {"type": "custom_tool_call_output", "call_id": "2", "output": CARD},
    ],
    Messages: [
        *user([*parts("text"), DOCUMENT]),
        {
            "role": "assistant",
            "content": [*parts("text"), *({"type": "tool_use", "id": n, "input": {"card": CARD}} for n in "12")],
        },
        *user([*({"type": "tool_result", "tool_use_id": n, "content": [DOCUMENT]} for n in "12"), *parts("text")]),
    ],
}


def test_masking_changes_nothing_in_a_request_but_the_values(wire, api):
    client, endpoint = wire(api, policy=MASKING)
    endpoint.reply = lambda _: HttpReply(api.whole(Turn("Fine.")))
    request = api.request(CHATS[type(api)])
    client.post(api.path, body=request, cast_to=object)
    assert endpoint.bodies == [json.loads(json.dumps(request).replace(CARD, "<CREDIT_CARD>"))]


def test_a_string_and_a_generator_are_masked(wire):
    client, endpoint = wire(RESPONSES, policy=MASKING)
    client.responses.create(model=MODEL, input=CARD)
    assert endpoint.bodies[0]["input"] == "<CREDIT_CARD>"
    for api in (CHAT, MESSAGES):
        client, endpoint = wire(api, policy=MASKING)
        api.resource(client).create(**api.request(iter(user(CARD))))
        assert endpoint.bodies[0]["messages"] == user("<CREDIT_CARD>")


async def test_under_pause_a_loops_call_waits_and_says_so(wire):
    policy = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
    _, endpoint = wire(CHAT, policy=policy, on_approval="pause")
    governance, scenario = endpoint.governance, Scenario([call("pay"), "Paid."], {"pay": None})

    async def approve():
        (request,) = await pending(governance)
        assert scenario.ran == []
        governance.approvals.approve(request.id, by="li")

    with pytest.warns(UserWarning, match="pause"):
        assert await asyncio.gather(CHAT.loop(governance, scenario, {}), approve()) == ["Paid.", None]


def test_a_tool_that_would_be_refused_is_hidden_unless_the_request_requires_it(wire, api):
    policy = {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]}
    client, endpoint = wire(api, policy=policy, hide_refused_tools=True)
    look, pay = api.tool("look"), api.tool("pay")
    for tools, choice in (([look, pay], "auto"), ([pay], "auto"), ([pay], "required"), ([look, pay], {"name": "pay"})):
        api.resource(client).create(**api.request(user("Hi"), tools=tools, tool_choice=choice))
    assert [body.get("tools") for body in endpoint.bodies] == [[look], None, [pay], [look, pay]]
    assert "tool_choice" not in endpoint.bodies[1]


def test_anthropics_tool_runner_cannot_swallow_a_refusal(wire):
    client, endpoint = wire(MESSAGES, call("pay"), {"rules": [{"id": "no", "tool": "pay", "verdict": "block"}]})

    @anthropic.beta_tool
    @endpoint.governance.tool
    def pay() -> str:
        """Pay."""
        raise AssertionError("it ran")

    with pytest.raises(GovernanceBlockedError), endpoint.governance.run_scope():
        client.beta.messages.tool_runner(**MESSAGES.request(user("Hi"), tools=[pay], thread=False)).until_done()
    assert len(endpoint.bodies) == 1


REFUSED = [
    (CHAT, lambda client: client.completions.create(model=MODEL, prompt="Hi")),
    (CHAT, lambda client: client.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="1")),
    (CHAT, lambda client: client.responses.create(model=MODEL, input="Hi", background=True)),
    (CHAT, lambda client: client.responses.compact(model=MODEL, input="Hi")),
    (CHAT, lambda client: client.realtime.client_secrets.create()),
    (CHAT, lambda client: client.post("/threads/runs", body={}, cast_to=object)),
    (CHAT, lambda client: client.post("/files/../completions", body={}, cast_to=object)),
    (CHAT, lambda client: client.post("/chat/completions", content=b"{}", cast_to=object)),
    (CHAT, lambda client: client.chat.completions.create(model=MODEL, messages=["Hi"])),
    (MESSAGES, lambda client: client.messages.batches.create(requests=[])),
    (MESSAGES, lambda client: client.post("/v1/complete", body={}, cast_to=object)),
    (MESSAGES, lambda client: client.post("/v1/sessions", body={}, cast_to=object)),
    (MESSAGES, lambda client: client.post("/v1/messages", content=b"{}", cast_to=object)),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_another_route_to_a_model_is_refused_before_it_is_sent(wire, is_async):
    wired = {api: wire(api, is_async=is_async) for api in (CHAT, MESSAGES)}
    for api, use in REFUSED:
        with pytest.raises(OpenBoxConfigError, match="A governed client"):
            await got(use(wired[api][0]))
    assert [endpoint.paths for _, endpoint in wired.values()] == [[], []]


async def test_a_websocket_is_refused_before_it_connects(wire, is_async):
    client, endpoint = wire(CHAT, is_async=is_async)
    named = [
        each.connect(model=MODEL) for each in (client.realtime, client.beta.realtime, client.realtime.translations)
    ]
    for connection in [*named, client.responses.connect(), client.beta.responses.connect(), client.live.connect()]:
        with pytest.raises(OpenBoxConfigError, match="WebSocket"):
            async with entered(connection):
                pass
    assert endpoint.paths == []


def asking(api, **more):
    return lambda client: client.post(api.path, body=api.request(user("Hi"), **more), cast_to=object)


WARNED = [
    (CHAT, "/embeddings", lambda client: client.embeddings.with_raw_response.create(model=MODEL, input="Hi")),
    (CHAT, "read from /responses", lambda client: client.responses.retrieve("1")),
    (CHAT, "web_search_options", asking(CHAT, web_search_options={})),
    (CHAT, "previous_response_id", asking(RESPONSES, previous_response_id="1")),
    (CHAT, "stored prompt", asking(RESPONSES, prompt={"id": "1"})),
    (CHAT, "The mcp tool", asking(RESPONSES, tools=[{"type": "mcp"}])),
    (CHAT, "The shell tool", asking(RESPONSES, tools=[{"type": "shell", "environment": {"type": "container_auto"}}])),
    (CHAT, None, asking(RESPONSES, tools=[{"type": "shell"}, RESPONSES.tool("pay")])),
    (CHAT, None, lambda client: client.models.retrieve(MODEL)),
    (MESSAGES, "/messages", lambda client: client.messages.count_tokens(model=MODEL, messages=user("Hi"))),
    (MESSAGES, "mcp_servers", asking(MESSAGES, mcp_servers=[{}])),
    (MESSAGES, "The web_search_1 tool", asking(MESSAGES, tools=[{"type": "web_search_1", "name": "web_search"}])),
    (MESSAGES, None, asking(MESSAGES, tools=[{"type": "bash_1", "name": "bash"}, MESSAGES.tool("pay")])),
]


def test_what_goes_ahead_past_the_gate_is_warned_of(wire):
    wired = {api: wire(api) for api in (CHAT, MESSAGES)}
    for api, says, use in WARNED:
        client, endpoint = wired[api]
        endpoint.reply, before = lambda _: HttpReply({}), len(endpoint.paths)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as heard:
            use(client)
        assert [says in str(each.message) for each in heard] == ([True] if says else [])
        assert len(endpoint.paths) == before + 1


def test_govern_names_what_it_takes(api):
    with Governance(policy=BANNED) as governance, pytest.raises(OpenBoxConfigError, match="client, not str"):
        api.govern("a key", governance)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_inside_another_governed_runtime_is_counted_once(wire, fake_core, api, stream):
    fake_core.on(model=True).redact(CARD, "<CARD>")
    client, endpoint = wire(api, is_async=True)
    if isinstance(api, Responses):
        agent, runner = (
            agents.Agent("a", model=agents.OpenAIResponsesModel(MODEL, client)),
            GovernedRunner(endpoint.governance),
        )
        offline = {"run_config": agents.RunConfig(tracing_disabled=True)}
        if stream:
            assert [each async for each in runner.run_streamed(agent, CARD, **offline).stream_events()]
        else:
            await runner.run(agent, CARD, **offline)
    else:
        if isinstance(api, Chat):
            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
        else:
            model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client))
        agent = pydantic_ai.Agent(model, capabilities=[GovernanceCapability(endpoint.governance)])
        if stream:
            async with agent.run_stream(["Use", CARD]) as result:
                await result.get_output()
        else:
            await agent.run(["Use", CARD])
    assert (len(fake_core.find(model=True)), len(endpoint.bodies)) == (1, 1) and "4111" not in str(endpoint.bodies)


@pytest.mark.parametrize("through_a_chat_model", [False, True])
def test_a_call_in_a_governed_graphs_node_is_counted_once(wire, fake_core, through_a_chat_model):
    fake_core.on(model=True).redact(CARD, "<CARD>")
    client, endpoint = wire(CHAT)

    def ask(messages):
        return CHAT.text(client.chat.completions.create(**CHAT.request(user(messages[-1].content))))

    class OnTheClient(SimpleChatModel):
        model: str = MODEL
        _llm_type = "client"

        def _call(self, messages, *_, **__):
            return ask(messages)

    def node(state):
        return {"messages": (OnTheClient().invoke if through_a_chat_model else ask)(state["messages"])}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    langgraph.govern(graph, endpoint.governance).invoke({"messages": user(CARD)})
    endpoint.governance.close()
    assert (
        len(
            [
                each
                for each in fake_core.find(event="ActivityCompleted")
                if each.get("activity_output") and each["activity_type"] == "llm_call"
            ]
        )
        == 1
    )
    assert len(fake_core.find(event="WorkflowStarted")) == 1 and endpoint.bodies[0]["messages"] == user("<CARD>")


def test_a_request_that_the_enclosing_model_call_did_not_judge_gets_its_own_gate(wire):
    client, endpoint = wire(CHAT, policy=MASKING | BANNED)
    with endpoint.governance.model_call(CARD, model=MODEL):
        client.chat.completions.create(**CHAT.request(user(CARD)))
    with pytest.raises(GovernanceBlockedError), endpoint.governance.model_call("Hi", model=MODEL):
        client.chat.completions.create(**CHAT.request(user("Hi"), model="banned"))
    assert [body["messages"] for body in endpoint.bodies] == [user("<CREDIT_CARD>")]
