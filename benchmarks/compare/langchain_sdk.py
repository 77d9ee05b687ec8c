"""Seconds that openbox-langchain-sdk-python adds to a run of 10 model calls and 9 tool calls."""

import asyncio
import sys
import time

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from openbox_langchain import create_openbox_langchain_middleware


class Scripted(BaseChatModel):
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **settings):
        return self

    def _generate(self, messages, *args, **settings):
        turn = sum(isinstance(message, AIMessage) for message in messages)
        calls = [{"name": "lookup", "args": {"n": turn}, "id": f"call_{turn}"}] if turn < 9 else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))])

    async def _agenerate(self, messages, *args, **settings):
        return self._generate(messages)


@tool
async def lookup(n: int) -> int:
    """Look up a thing."""
    return n


async def timed(agent):
    began = time.perf_counter()
    result = await agent.ainvoke({"messages": [("user", "Look up nine things.")]})
    if len(result["messages"]) != 20:
        raise SystemExit("The run did not do the work that is being measured.")
    return time.perf_counter() - began


async def main():
    middleware = create_openbox_langchain_middleware(api_url=sys.argv[1], api_key="obx_test_key", agent_name="Bench")
    plain, governed = (create_agent(Scripted(), [lookup], middleware=extra) for extra in ([], [middleware]))
    for _ in sys.stdin:
        print(await timed(governed) - await timed(plain), flush=True)


asyncio.run(main())
