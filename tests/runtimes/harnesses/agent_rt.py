import json
from types import MappingProxyType

from agent_rt import AgentLoop, AgentRunLimits

from openbox_governance import GovernedAgentLoop
from openbox_governance.testing import ScriptedModel
from openbox_governance.testing.conformance import Pause, Seen
from tests.agents import AGENT, Tools, message


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        messages = [message(turn.role, turn.text) for turn in [*scenario.history, Seen("user", scenario.prompt)]]
        limits = AgentRunLimits(concurrent_tool_calls=True)
        return outcome(await built(governance, scenario).run(AGENT, messages, limits=limits, **reading(scenario)))

    async def resume(self, governance, scenario, pause):
        return outcome(await built(governance, scenario).resume(AGENT, pause.run_id, **reading(scenario)))


def built(governance, scenario):
    async def step(request):
        turn = await scenario.turn([Seen(each.role, shown(each)) for each in request.messages])
        return list(turn.calls) or turn.text

    tools = Tools(**{name: lambda args, name=name: scenario.run_tool(name, args) for name in scenario.tools})
    return GovernedAgentLoop(AgentLoop(ScriptedModel([step] * 20), tool_registry=tools.registry), governance)


def shown(turn):
    return "".join(part.text or json.dumps(part.data) for part in turn.content)


def reading(scenario):
    async def read(event):
        if event.type == "text_delta":
            scenario.chunks.append(event.text)

    return {"on_stream_event": read} if scenario.stream else {}


def outcome(result):
    return Pause(result.run_id, result.approval_ids) if result.approval_ids else shown(result.final_response.message)
