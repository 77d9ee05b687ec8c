"""A real model behind Agent-RT's own provider. It is outside the quick suite: run `scripts/real-model`."""

import contextlib
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from agent_rt import (
    AgentConfig,
    AgentLoop,
    ModelSettings,
    OpenAIModelProvider,
    OpenAIProviderSettings,
    ToolDefinition,
    ToolSelectionPolicy,
)

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.audit import Filter, search
from openbox_governance.store import open_store
from tests.agents import Tools, text_of, user
from tests.real_model.gguf_file import write_gguf
from tests.serving import until

POLICY = {
    "rules": [{"id": "never", "tool": "delete_account*", "verdict": "block"}],
    "redact": [{"find": ["email"], "in": ["prompt"]}],
}
# The model's own template has no place for tools. This one also shows it what a call looks like.
TEMPLATE = Path(__file__).with_name("tools.jinja")
SETTINGS = ModelSettings(model="smollm2", temperature=0, max_output_tokens=60)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_gguf(folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        "llama-server",
        "-m",
        "model.gguf",
        "--port",
        str(port),
        "--jinja",
        "--metrics",
        "--verbose",
        "-c",
        "2048",
    ]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            [*command, "-t", "1", "--chat-template-file", TEMPLATE], cwd=folder, stdout=log, stderr=log
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):

        def ready():
            with contextlib.suppress(httpx.TransportError):
                return http.get("/health").is_success

        try:
            until(ready)
            yield http, folder / "log"
        finally:
            server.kill()


@pytest.fixture(params=["whole", "streamed"])
async def run(request, llama):
    settings = OpenAIProviderSettings(base_url=f"{llama[0].base_url}/v1", api_key="none", websocket=False)
    chunks = []

    async def read(event):
        chunks.append(event.type)

    async def run(agent, prompt, tools=None):
        loop = governance.govern_loop(AgentLoop(OpenAIModelProvider(settings), tool_registry=tools and tools.registry))
        result = await loop.run(agent, user(prompt), on_stream_event=read if request.param == "streamed" else None)
        assert (chunks.count("text_delta") > 1) == (request.param == "streamed")
        return result

    async with OpenBoxAgentRTGovernance(policy=POLICY, store="store.db") as governance:
        yield run


def events(kind):
    with open_store("store.db") as store:
        return [record.body["event"] for record in search(store, Filter(kinds=(kind,)))]


async def test_the_prompt_is_masked_and_the_row_has_true_tokens_and_the_providers_http(run, llama):
    http, log = llama
    agent = AgentConfig("support", "Answer in one sentence.", SETTINGS)
    result = await run(agent, "I am someone@example.com. What is the capital of France?")
    said = text_of(result.final_response.message)
    assert "Paris" in said
    assert "I am <EMAIL_ADDRESS>." in log.read_text(errors="replace")
    assert "someone@example.com" not in log.read_text(errors="replace")

    # The server's own tokenizer counts the same text.
    sent = [{"role": turn.role, "content": text_of(turn)} for turn in result.messages[:-1]]
    templated = http.post("/apply-template", json={"messages": sent}).json()["prompt"]
    given, made = (len(http.post("/tokenize", json={"content": text}).json()["tokens"]) for text in (templated, said))
    (reply,) = events("reply")
    assert reply["input_tokens"] == given
    assert reply["output_tokens"] in (made, made + 1)  # the token that ends a reply has no text

    requests = [event for event in events("operation") if event["spans"][0]["hook_type"] == "http_request"]
    assert [(event["activity_id"], event["spans"][0]["http_url"]) for event in requests] == [
        (reply["activity_id"], f"{http.base_url}/v1/chat/completions")
    ]


async def test_a_call_that_the_model_makes_is_blocked(run):
    tools = Tools()
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    tools.registry.register(ToolDefinition("delete_account", "Delete it.", schema), handler=tools.handler("delete"))
    # The model is too small to choose a tool, so the call is forced. Two are named, which makes it "required".
    tools.add("delete_account_too")
    forced = ToolSelectionPolicy(required=frozenset({"delete_account", "delete_account_too"}))
    with pytest.raises(GovernanceBlockedError, match="never"):
        await run(AgentConfig("support", "Use the tool.", SETTINGS, tool_policy=forced), "Delete account 7.", tools)
    assert tools.ran == []
    assert events("tool")[0]["activity_type"].startswith("delete_account")
