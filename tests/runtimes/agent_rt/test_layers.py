import pytest
from agent_rt import AgentLoop

from openbox_governance import create_openbox_agentrt
from openbox_governance.testing import FakeCore, ScriptedModel, call
from tests.agents import AGENT, Tools, user


class Executor:
    async def execute(self, call, cancellation_token=None):
        return "done"


@pytest.mark.parametrize("part", ["loop", "provider", "registry", "executor"])
async def test_governing_with_one_then_another_then_the_first_gates_once_in_each(governance, fake_core, part):
    with FakeCore() as other_core:
        async with await create_openbox_agentrt(**other_core.options) as other:

            def wrapped(kind, thing):
                for each in (governance, other, governance) if kind == part else ():
                    thing = getattr(each, f"govern_{kind}")(thing)
                return thing

            tools = {"tool_registry": wrapped("registry", Tools("a").registry)}
            if part == "executor":
                tools = {"tool_executor": wrapped("executor", Executor())}
            loop = wrapped("loop", AgentLoop(wrapped("provider", ScriptedModel([call("a"), "ok"])), **tools))
            assert (await loop.run(AGENT, user())).termination_reason == "completed"
            expected = {"loop": ["llm_call", "a", "llm_call"], "provider": ["llm_call"] * 2}.get(part, ["a"])
            for core in (fake_core, other_core):
                assert [event["activity_type"] for event in core.find(event="ActivityStarted")] == expected
