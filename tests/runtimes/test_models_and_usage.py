"""On each runtime, rules see the model that a request really gets, and budgets see what it really used."""

import contextlib
import os
from types import SimpleNamespace

import agent_rt
import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import StructuredOutputError, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import ConfigurableField
from openai4s.agent import AgentEngine
from openai4s.agent.runtime import ChatModel, LocalActionExecutor
from openai4s.config import LLMConfig
from openai4s.llm import chat, provider_spec
from pydantic import BaseModel
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from openbox_governance import GovernanceBlockedError, GovernanceHaltError, OpenBoxAgentRTGovernance
from openbox_governance.runtimes import openai4s
from openbox_governance.runtimes.langchain import GovernanceMiddleware
from openbox_governance.runtimes.openai_agents import GovernedRunner
from openbox_governance.runtimes.pydantic_ai import GovernanceCapability
from tests.agents import user
from tests.runtimes.provider import Provider

agents.set_tracing_disabled(True)
os.environ["LANGSMITH_TRACING_V2"] = "false"

pytestmark = [
    pytest.mark.filterwarnings("ignore:OpenAI4S runs code cells"),
    pytest.mark.only_on("sqlite", "it is not about the store"),
]

BANNED = {"rules": [{"id": "banned", "event": "model", "when": 'model == "banned"', "verdict": "block"}]}
PRICED = {"budgets": {"cost_usd": 5}, "prices": {"*": {"input": 10, "output": 100, "cached_input": 1}}}
COST = (1_000 * 10 + 10 * 100 + 99_000 * 1) / 1e6
UNKNOWN_MODEL = "does not say which model"


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Provider() as provider:
        yield provider


@pytest.fixture
def under(judged_by):
    with contextlib.ExitStack() as stack:
        yield lambda policy: stack.enter_context(OpenBoxAgentRTGovernance(**judged_by(policy)))


@pytest.fixture
def used(store):
    def totals():
        """The tokens and cost of the one run."""
        with store.read() as tx:
            [(tokens, cost, unpriced)] = tx.execute("SELECT tokens, cost_usd, unpriced_calls FROM runs").fetchall()
        return tokens, None if unpriced else pytest.approx(cost)

    return totals


async def on_openai_agents(governance, provider, model, stream=False, **settings):
    agent = agents.Agent("a", model=model, model_settings=agents.ModelSettings(**settings))
    models = agents.OpenAIProvider(openai_client=provider.openai(), use_responses=False)
    runner, config = GovernedRunner(governance), agents.RunConfig(model_provider=models)
    if not stream:
        await runner.run(agent, "Hi", run_config=config)
        return
    async for _ in runner.run_streamed(agent, "Hi", run_config=config).stream_events():
        pass


async def on_agent_rt(governance, provider, model, stream=False, anthropic=False):
    if anthropic:
        models = agent_rt.AnthropicModelProvider(agent_rt.AnthropicProviderSettings(), client=provider.anthropic())
    else:
        settings = agent_rt.OpenAIProviderSettings(base_url=provider.url, api_key="none")
        models = agent_rt.OpenAIModelProvider(settings, client=provider.openai())
    loop = governance.govern_loop(agent_rt.AgentLoop(models))
    agent = agent_rt.AgentConfig(name="a", instructions="Help.", model=agent_rt.ModelSettings(model=model))

    async def hear(_):
        pass

    await (loop.run_streaming(agent, user(), hear) if stream else loop.run(agent, user()))


async def on_agent_rt_with_anthropic(*given):
    await on_agent_rt(*given, anthropic=True)


def chat_model(provider, name):
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=provider.openai()))


async def on_pydantic_ai(governance, provider, model, stream=False, **options):
    model = chat_model(provider, model) if isinstance(model, str) else model
    agent = pydantic_ai.Agent(model, capabilities=[GovernanceCapability(governance)])
    if not stream:
        await agent.run("Hi", **options)
        return
    async with agent.run_stream("Hi") as result:
        await result.get_output()


async def on_pydantic_ai_with_anthropic(governance, provider, model, stream):
    model = AnthropicModel(model, provider=AnthropicProvider(anthropic_client=provider.anthropic()))
    await on_pydantic_ai(governance, provider, model, stream)


async def on_openai4s(governance, provider, model, stream=False):
    config = LLMConfig(provider="chatgpt", base_url=f"{provider.url}/v1", model=model, api_key="none")
    run_openai4s(governance, ChatModel(config, chat, stream=stream))


def run_openai4s(governance, model):
    executor = LocalActionExecutor(kernel=None, dispatcher=None, pre_exec_gate=lambda *_: None, execute_r=None)
    openai4s.govern(AgentEngine(model, executor, max_turns=1), governance).run([{"role": "user", "content": "Hi"}])


RUNTIMES = [on_openai_agents, on_agent_rt, on_pydantic_ai, on_openai4s]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("run", [*RUNTIMES, on_agent_rt_with_anthropic, on_pydantic_ai_with_anthropic])
async def test_cached_tokens_are_counted_and_have_their_own_price(under, used, provider, run, stream):
    await run(under(PRICED), provider, "house", stream)
    assert used() == (100_010, COST)


@pytest.mark.parametrize(("model", "stream"), [("silent", False), ("silent", True), ("zeros", False)])
@pytest.mark.parametrize("run", RUNTIMES)
async def test_a_model_that_reports_no_usage_warns_and_halts_a_cost_budget(under, provider, run, model, stream):
    async def ask_twice():
        async with governance.run_scope():
            for _ in range(2):
                await run(governance, provider, model, stream)

    governance = under(PRICED)
    with (
        pytest.warns(UserWarning, match=f"{model} did not report all its tokens"),
        pytest.raises(GovernanceHaltError, match="cost budget"),
    ):
        await ask_twice()
    assert provider.models == [model]


@pytest.mark.parametrize("run", RUNTIMES)
async def test_a_banned_model_is_never_asked(under, provider, run):
    governance = under(BANNED)
    await run(governance, provider, "house")
    with pytest.raises(GovernanceBlockedError, match='"banned" blocks'):
        await run(governance, provider, "banned")
    assert provider.models == ["house"]


async def test_a_stream_that_its_reader_leaves_halts_a_cost_budget(under, provider):
    governance = under(PRICED)
    agent = pydantic_ai.Agent(chat_model(provider, "house"), capabilities=[GovernanceCapability(governance)])

    async def leave_and_ask_again():
        async with governance.run_scope():
            async with agent.run_stream("Hi") as result:
                await result.cancel()
            await agent.run("Again")

    with pytest.warns(UserWarning, match="did not report"), pytest.raises(GovernanceHaltError, match="cost budget"):
        await leave_and_ask_again()
    assert provider.models == ["house"]


async def test_an_openai_agent_on_its_default_model_is_judged_by_that_model(under, provider, monkeypatch):
    only = {"id": "only", "event": "model", "when": 'model != "house"', "verdict": "block"}
    governance = under({"rules": [only], "budgets": {"model_calls": 1}})
    monkeypatch.setenv("OPENAI_DEFAULT_MODEL", "house")
    await on_openai_agents(governance, provider, None)
    monkeypatch.setenv("OPENAI_DEFAULT_MODEL", "banned")
    with pytest.raises(GovernanceBlockedError, match='"only" blocks'):
        await on_openai_agents(governance, provider, None)
    assert provider.models == ["house"]


async def test_a_reply_that_openai_agents_refuses_is_not_free(under, used, provider):
    agent = agents.Agent("a", model=agents.OpenAIResponsesModel("cut-off", provider.openai()))
    with pytest.warns(UserWarning, match="did not report"), pytest.raises(agents.ModelBehaviorError):
        await GovernedRunner(under(PRICED)).run(agent, "Hi")
    assert used() == (0, None)


async def test_a_stored_prompt_chooses_a_model_that_nobody_can_name(under, provider):
    config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=provider.openai()))
    with pytest.raises(GovernanceBlockedError, match=UNKNOWN_MODEL):
        await GovernedRunner(under(BANNED)).run(agents.Agent("a", prompt={"id": "p"}), "Hi", run_config=config)
    assert provider.models == []


@pytest.mark.parametrize(
    "run",
    [
        lambda *given: on_openai_agents(*given, "house", extra_body={"model": "banned"}),
        lambda *given: on_pydantic_ai(*given, "house", model_settings={"extra_body": {"model": "banned"}}),
        lambda *given: on_agent_rt(*given, " banned "),
    ],
)
async def test_a_setting_cannot_swap_in_a_banned_model(under, provider, run):
    with pytest.raises(GovernanceBlockedError, match='"banned" blocks'):
        await run(under(BANNED), provider)
    assert provider.models == []


async def test_an_agent_rt_providers_default_model_is_judged(under, provider):
    settings = agent_rt.AnthropicProviderSettings(default_model="banned")
    models = under(BANNED).govern_provider(agent_rt.AnthropicModelProvider(settings, client=provider.anthropic()))
    with pytest.raises(GovernanceBlockedError, match='"banned" blocks'):
        await models.complete(agent_rt.ModelRequest(messages=tuple(user())))
    assert provider.models == []


def test_an_openai4s_providers_default_model_is_judged(under):
    rule = BANNED["rules"][0] | {"when": f'model == "{provider_spec("claude")["model"]}"'}
    model = ChatModel(SimpleNamespace(provider="claude", model=""), lambda *_, **__: pytest.fail("the model ran"))
    with pytest.raises(GovernanceBlockedError, match='"banned" blocks'):
        run_openai4s(under({"rules": [rule]}), model)


@pytest.mark.parametrize("wrap", [lambda model: model, WrapperModel])
async def test_each_fallback_model_is_judged_when_it_is_tried(under, used, provider, wrap):
    def chain(spare):
        return wrap(FallbackModel(chat_model(provider, "down"), chat_model(provider, spare)))

    governance = under(BANNED | PRICED)
    await on_pydantic_ai(governance, provider, chain("house"))
    assert used() == (100_010, COST)
    with pytest.raises(GovernanceBlockedError, match='"banned" blocks'):
        await on_pydantic_ai(governance, provider, chain("banned"))
    assert provider.models == ["down", "house", "down"]


class Chat(BaseChatModel):
    """Like `ChatOpenAI` on a stream, it reports usage only if `stream_usage` is set."""

    model_name: str = "house"
    stream_usage: bool | None = None
    tool_calls: list = []  # noqa: RUF012
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **settings):
        return self.bind(**settings)

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        assert settings.get("model", self.model_name) != "banned", "the banned model ran"
        usage = {"input_tokens": 100_000, "output_tokens": 10, "total_tokens": 100_010}
        usage = usage | {"input_token_details": {"cache_read": 99_000}} if self.stream_usage else None
        message = AIMessage("Hello.", usage_metadata=usage, tool_calls=self.tool_calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def swapping(**changes):
    return wrap_model_call(lambda request, handler: handler(request.override(**changes)))


def on_langchain(governance, model, before=(), after=(), **options):
    agent = create_agent(model, middleware=[*before, GovernanceMiddleware(governance), *after], **options)
    agent.invoke({"messages": [("user", "Hi")]}, {"configurable": {"name": "banned"}})


@pytest.mark.filterwarnings("ignore:Middleware listed after")
@pytest.mark.parametrize(
    ("model", "middleware", "reason"),
    [
        (Chat(model_name="banned"), {}, '"banned" blocks'),
        (Chat().bind(model="banned"), {}, '"banned" blocks'),
        (Chat().configurable_fields(model_name=ConfigurableField("name")), {}, '"banned" blocks'),
        (Chat(), {"before": [swapping(model=Chat(model_name="banned"))]}, '"banned" blocks'),
        (Chat(), {"before": [swapping(model_settings={"model": "banned"})]}, '"banned" blocks'),
        (Chat(), {"after": [swapping(model=Chat(model_name="banned"))]}, UNKNOWN_MODEL),
        (Chat().with_fallbacks([Chat(model_name="banned")]), {}, UNKNOWN_MODEL),
    ],
)
def test_langchain_cannot_reach_a_banned_model_through_a_wrapper(under, model, middleware, reason):
    with pytest.raises(GovernanceBlockedError, match=reason):
        on_langchain(under(BANNED), model, **middleware)


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.bind(seed=1)])
def test_a_langchain_model_is_asked_for_its_usage_and_is_not_changed(under, used, wrap):
    model = Chat()
    on_langchain(under(PRICED), wrap(model))
    assert (used(), model.stream_usage) == ((100_010, COST), None)


def test_a_reply_that_langchain_refuses_is_counted(under, used):
    class Order(BaseModel):
        amount: int

    model = Chat(tool_calls=[{"name": "Order", "args": {}, "id": "1"}])
    with pytest.raises(StructuredOutputError):
        on_langchain(under(PRICED), model, response_format=ToolStrategy(Order, handle_errors=False))
    assert used() == (100_010, COST)


def test_a_langchain_model_that_withholds_its_usage_is_not_free(under, used):
    with pytest.warns(UserWarning, match="house did not report"):
        on_langchain(under(PRICED), Chat(stream_usage=False))
    assert used() == (0, None)


class Breaking(Chat):
    words: list[str]

    def _stream(self, *_, **__):
        yield from (ChatGenerationChunk(message=AIMessageChunk(word)) for word in self.words)
        raise ConnectionError


@pytest.mark.filterwarnings("ignore:A call to house")
@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize(("words", "cost"), [([], 0), (["Hel"], None)])
async def test_a_langchain_stream_that_breaks_is_free_only_if_it_never_began(under, used, words, cost, blocking):
    agent = create_agent(Breaking(words=words), middleware=[GovernanceMiddleware(under(PRICED))])
    asked = {"input": {"messages": [("user", "Hi")]}, "stream_mode": "messages"}
    with pytest.raises(ConnectionError):
        _ = list(agent.stream(**asked)) if blocking else [each async for each in agent.astream(**asked)]
    assert used() == (0, cost)
