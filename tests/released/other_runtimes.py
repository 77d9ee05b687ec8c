"""`python other_runtimes.py pause` pauses a run on each runtime, and `resume` prints what ran once it was approved."""

import asyncio
import json
import pickle
import sys
from pathlib import Path

from openbox_governance import Governance

PROMPT, ran = "I am a@example.com", []


def ship(n: int) -> str:
    """Ship an order."""
    ran.append(n)
    return "Shipped."


async def langchain(governance, run_id):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from openbox_governance.runtimes.langchain import GovernanceMiddleware

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **settings):
            return self

    reply = "Done." if run_id else AIMessage("", tool_calls=[{"name": "ship", "args": {"n": 1}, "id": "1"}])
    saver, thread, kept = InMemorySaver(), {"configurable": {"thread_id": "t"}}, Path("graph.pickle")
    middleware = [GovernanceMiddleware(governance)]
    agent = create_agent(Model(messages=iter([reply])), [ship], middleware=middleware, checkpointer=saver)
    if run_id:
        for part, content in zip(
            (saver.storage, saver.writes, saver.blobs), pickle.loads(kept.read_bytes()), strict=True
        ):
            part.update(content)
        return (await agent.ainvoke(Command(resume=True), thread))["messages"][-1].text
    paused = await agent.ainvoke({"messages": [("user", PROMPT)]}, thread)
    kept.write_bytes(pickle.dumps([dict(part) for part in (saver.storage, saver.writes, saver.blobs)]))
    return paused["__interrupt__"][0].value["run_id"]


async def pydantic_ai(governance, run_id):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
    from pydantic_ai.messages import ModelMessagesTypeAdapter
    from pydantic_ai.models.test import TestModel

    from openbox_governance.runtimes.pydantic_ai import GovernanceCapability

    model, kept = TestModel(custom_output_text="Done."), Path("messages.json")
    outputs, capabilities = [str, DeferredToolRequests], [GovernanceCapability(governance)]
    agent = Agent(model, output_type=outputs, tools=[ship], capabilities=capabilities)
    if run_id:
        history = ModelMessagesTypeAdapter.validate_json(kept.read_bytes())
        results = DeferredToolResults(approvals={history[-1].parts[0].tool_call_id: True})
        return (await agent.run(message_history=history, deferred_tool_results=results)).output
    paused = await agent.run(PROMPT)
    kept.write_bytes(paused.all_messages_json())
    return next(iter(paused.output.metadata.values()))["run_id"]


async def openai_agents(governance, run_id):
    from agents import Agent, RunConfig, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from openbox_governance.runtimes.openai_agents import GovernedRunner

    reply = assistant_message("Done.") if run_id else function_call("ship", {"n": 3}, call_id="1")
    agent = Agent("support", model=ScriptedModel([[reply]]), tools=[function_tool(ship)])
    runner, offline = GovernedRunner(governance), RunConfig(tracing_disabled=True)
    if run_id:
        return (await runner.resume(agent, run_id, run_config=offline)).final_output
    return (await runner.run(agent, PROMPT, run_config=offline)).run_id


async def main(step):
    kept, runtimes = Path("runs.json"), (langchain, pydantic_ai, openai_agents)
    async with Governance(on_approval="pause") as governance:
        for request in governance.approvals.pending():
            governance.approvals.approve(request.id, by="finance")
        ids = json.loads(kept.read_text()) if step == "resume" else [None] * len(runtimes)
        results = [await runtime(governance, run_id) for runtime, run_id in zip(runtimes, ids, strict=True)]
    kept.write_text(json.dumps(results))
    print(json.dumps([results, ran]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
