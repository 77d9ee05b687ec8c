import json
from types import MappingProxyType
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import ToolContext
from google.genai.types import Content, FunctionCall, FunctionResponse, Part
from google.genai.types import GenerateContentResponseUsageMetadata as Usage

from openbox_governance.runtimes.google_adk import GovernancePlugin
from openbox_governance.testing.conformance import Pause, Seen

CONFIRM = "adk_request_confirmation"
SESSION = {"user_id": "user", "session_id": "chat"}


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        return await self.chat(governance, scenario, {})

    async def resume(self, governance, scenario, pause):
        sessions, requests = pause.state
        return await outcome(runner_of(governance, agent_of(scenario), sessions), answers(requests), scenario)

    async def chat(self, governance, scenario, saved):
        if "sessions" not in saved:
            sessions = saved["sessions"] = InMemorySessionService()
            session = await sessions.create_session(app_name="app", **SESSION)
            for turn in scenario.history:
                await sessions.append_event(session, event_for(turn))

        def summarise(callback_context):
            contents = [event.content for event in callback_context.session.events if event.content]
            scenario.summarised += [each.text for each in seen(contents)]

        agent = agent_of(scenario, before_agent_callback=summarise)
        return await outcome(runner_of(governance, agent, saved["sessions"]), said(scenario.prompt), scenario)


class Model(BaseLlm):
    model: str = "scripted"
    scenario: Any
    sent: list = []  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.sent.append(llm_request)
        turn = await self.scenario.turn(list(seen(llm_request.contents)))
        for start in range(0, len(turn.text) if stream else 0, 4):
            yield LlmResponse(content=said(turn.text[start : start + 4], "model"), partial=True)
        calls = [Part(function_call=FunctionCall(id=c.id, name=c.name, args=dict(c.arguments))) for c in turn.calls]
        yield LlmResponse(
            content=Content(role="model", parts=calls or [Part(text=turn.text)]),
            usage_metadata=Usage(prompt_token_count=7, candidates_token_count=3, total_token_count=10),
        )


def agent_of(scenario, name="agent", **settings):
    def tool(name):
        async def body(tool_context: ToolContext, text: str | None = None, amount: int | None = None):
            scenario.tool_context = tool_context
            return await scenario.run_tool(name, {"text": text, "amount": amount})

        body.__name__ = name
        return body

    return LlmAgent(
        name=name, **{"model": Model(scenario=scenario), "tools": list(map(tool, scenario.tools))} | settings
    )


def runner_of(governance, agent, sessions=None, *, before=(), after=(), **settings):
    app = App(name="app", root_agent=agent, plugins=[*before, GovernancePlugin(governance), *after], **settings)
    return Runner(app=app, session_service=sessions or InMemorySessionService(), auto_create_session=True)


def said(text, role="user"):
    return Content(role=role, parts=[Part(text=text)])


def answers(requests, confirmed=True):
    given = [FunctionResponse(id=each.id, name=CONFIRM, response={"confirmed": confirmed}) for each in requests]
    return Content(role="user", parts=[Part(function_response=each) for each in given])


def event_for(turn):
    if turn.answers:
        result = FunctionResponse(id=turn.answers, name="pay", response={"result": turn.text})
        return Event(author="agent", content=Content(role="user", parts=[Part(function_response=result)]))
    if turn.role == "user":
        return Event(author="user", content=said(turn.text))
    calls = [Part(function_call=FunctionCall(id=each, name="pay", args={})) for each in turn.calls]
    return Event(author="agent", content=Content(role="model", parts=calls or [Part(text=turn.text)]))


def seen(contents):
    for content in contents:
        if content.role == "model":
            calls = [part.function_call for part in content.parts if part.function_call]
            text = "".join(part.text or "" for part in content.parts) + "".join(json.dumps(c.args) for c in calls)
            yield Seen("assistant", text, [each.id for each in calls])
            continue
        for part in content.parts:
            result = part.function_response
            yield Seen("tool", str(result.response), answers=result.id) if result else Seen("user", part.text or "")


async def outcome(runner, message, scenario=None):
    config = RunConfig(streaming_mode=StreamingMode.SSE if scenario and scenario.stream else StreamingMode.NONE)
    text, requests = "", []
    async for event in runner.run_async(**SESSION, new_message=message, run_config=config):
        requests += [each for each in event.get_function_calls() if each.name == CONFIRM]
        written = "".join(part.text or "" for part in event.content.parts) if event.content else ""
        if event.partial:
            scenario.chunks.append(written)
        else:
            text = written or text
    if not requests:
        return text
    payloads = [each.args["toolConfirmation"].get("payload") or {} for each in requests]
    ours = [each["openbox"] for each in payloads if "openbox" in each]
    run_id = ours[0]["run_id"] if ours else None
    return Pause(run_id, [each["approval_id"] for each in ours], (runner.session_service, requests))
