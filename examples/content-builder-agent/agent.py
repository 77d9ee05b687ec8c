"""Researches a topic through a sub-agent, writes a post, makes its cover, and asks before it publishes."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

from agent_rt import (
    AgentConfig,
    AgentLoop,
    ContentPart,
    ModelMessage,
    ModelSettings,
    OpenAIModelProvider,
    OpenAIProviderSettings,
    ToolDefinition,
    ToolRegistry,
)
from google import genai
from tavily import AsyncTavilyClient

from openbox_governance import OpenBoxError, create_openbox_agentrt
from openbox_governance.approvals import TerminalPrompt

POLICY = Path(__file__).with_name("openbox.yaml")
KEYS = ("OPENAI_API_KEY", "TAVILY_API_KEY", "GEMINI_API_KEY")
MODEL = ModelSettings(model=os.environ.get("OPENAI_MODEL", "gpt-4.1-mini"))
IMAGE_MODEL = os.environ.get("GEMINI_IMAGE_MODEL", "gemini-2.5-flash-image")

WRITER = AgentConfig(
    "writer",
    "Write a short blog post on the user's topic. Call research, write_post, make_cover and publish, in that order.",
    MODEL,
)
RESEARCHER = AgentConfig("researcher", "Search the web, then give the main findings with their sources.", MODEL)


async def web_search(query):
    """Search the web."""
    client = AsyncTavilyClient(api_base_url=os.environ.get("TAVILY_BASE_URL"))
    found = await client.search(query, max_results=5)
    return [{key: result[key] for key in ("title", "url", "content")} for result in found["results"]]


async def write_post(slug, markdown):
    """Save the draft. The slug has lower-case letters, digits and dashes."""
    draft = draft_of(slug)
    draft.mkdir(parents=True, exist_ok=True)
    (draft / "post.md").write_text(markdown, encoding="utf-8")
    return "The draft is saved."


async def make_cover(slug, description):
    """Make the draft's cover image."""
    async with genai.Client().aio as gemini:
        made = await gemini.models.generate_content(model=IMAGE_MODEL, contents=description)
    image = next((part.inline_data.data for part in made.parts or () if part.inline_data), None)
    if image is None:
        return "No image came back. Try another description."
    (draft_of(slug) / "cover.png").write_bytes(image)
    return "The cover is saved."


async def publish(slug, markdown):
    """Publish the post with its cover. Pass its final text, which is what a person will approve."""
    published = Path("content/published") / draft_of(slug).name
    published.mkdir(parents=True, exist_ok=True)
    (published / "post.md").write_text(markdown, encoding="utf-8")
    if (cover := draft_of(slug) / "cover.png").exists():
        shutil.copyfile(cover, published / "cover.png")
    return f"Published in {published}."


def draft_of(slug):
    if not re.fullmatch(r"[a-z0-9-]+", slug):
        raise ValueError("A slug has only lower-case letters, digits and dashes.")
    return Path("content/drafts") / slug


def registry_of(*tools):
    """Every argument of these tools is text."""
    registry = ToolRegistry()
    for tool in tools:
        names = tool.__code__.co_varnames[: tool.__code__.co_argcount]
        properties = {name: {"type": "string"} for name in names}
        schema = {"type": "object", "properties": properties, "required": list(names), "additionalProperties": False}
        definition = ToolDefinition(tool.__name__, tool.__doc__, schema, error_behavior="return_error")
        registry.register(definition, handler=lambda args, _token, tool=tool: tool(**args))
    return registry


async def answer(loop, agent, prompt):
    result = await loop.run(agent, [ModelMessage("user", (ContentPart("text", text=prompt),))])
    if result.termination_reason != "completed":
        return f"The {agent.name} stopped early: {result.termination_reason}."
    return "".join(part.text or "" for part in result.final_response.message.content)


async def main(topic):
    model = OpenAIModelProvider(OpenAIProviderSettings.from_env(validate=False))
    async with await create_openbox_agentrt(policy=POLICY, on_tool_block="tell_model") as governance:
        # With no terminal the request waits for `openbox-governance approvals approve`.
        governance.subscribe(TerminalPrompt(governance))
        researcher = AgentLoop(model, tool_registry=registry_of(web_search))

        async def research(question):
            """Have a researcher look into a question."""
            return await answer(governance.govern_loop(researcher), RESEARCHER, question)

        writer = AgentLoop(model, tool_registry=registry_of(research, write_post, make_cover, publish))
        print(await answer(governance.govern_loop(writer), WRITER, topic))


if __name__ == "__main__":
    if missing := [name for name in KEYS if not os.environ.get(name)]:
        sys.exit(f"Set {', '.join(missing)} first.")
    if len(sys.argv) != 2:
        sys.exit('Give one topic, as in: python agent.py "How tides work"')
    try:
        asyncio.run(main(sys.argv[1]))
    except OpenBoxError as refusal:
        sys.exit(str(refusal))
