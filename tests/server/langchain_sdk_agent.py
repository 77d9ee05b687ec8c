"""An agent on the published OpenBox LangChain SDK. It has its own process, since that SDK patches HTTP libraries."""

import asyncio
import json
import os

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from openbox_langchain import create_openbox_langchain_middleware


async def run(name, prompt):
    seen = {"ran": [], "prompts": [], "error": None}

    class Model(BaseChatModel):
        _llm_type = property(lambda _: "scripted")

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            seen["prompts"].append(messages[0].content)
            calls = [{"name": name, "args": {"amount": 500}, "id": "1"}] if len(messages) == 1 else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=calls))])

    @tool(name, description="A tool.")
    def work(amount: int) -> str:
        seen["ran"].append(amount)
        return "done"

    middleware = create_openbox_langchain_middleware(
        api_url=os.environ["URL"], api_key=os.environ["KEY"], agent_name="Support", approval_poll_interval_seconds=0.05
    )
    try:
        await create_agent(Model(), [work], middleware=[middleware]).ainvoke({"messages": [("user", prompt)]})
    except Exception as error:
        seen["error"] = type(error).__name__
    return seen


async def main():
    prompts = {"lookup": "I am ada@example.com", "wipe": "Hi", "refund": "Hi", "close": "Hi"}
    print(json.dumps({name: await run(name, prompt) for name, prompt in prompts.items()}))


if __name__ == "__main__":
    asyncio.run(main())
