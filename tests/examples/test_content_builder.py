"""The example, as its own process, against loopback stand-ins for the model, Tavily and Gemini."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from google.genai import types
from openai.types.chat import ChatCompletion

from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, search, verify
from openbox_governance.store import open_store
from tests.authoring.recording import command
from tests.serving import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "content-builder-agent"
POST, COVER = "# Tides\n\nThe moon pulls.", b"\x89PNG cover"
WRITER = [
    ("research", {"question": "What makes tides?"}),
    ("write_post", {"slug": "tides", "markdown": POST}),
    ("make_cover", {"slug": "tides", "description": "A moon over the sea"}),
    ("publish", {"slug": "tides", "markdown": POST}),
]
RESEARCHER = [("web_search", {"query": "tides"})]
KEYS = {"OPENAI_API_KEY": "model-key", "TAVILY_API_KEY": "tvly-search-key", "GEMINI_API_KEY": "image-key"}


def chat(asked):
    script = WRITER if len(asked["tools"]) > 1 else RESEARCHER
    turn = sum(message["role"] == "assistant" for message in asked["messages"])
    message = {"role": "assistant", "content": f"Last result: {asked['messages'][-1]['content']}"}
    if turn < len(script):
        function = {"name": script[turn][0], "arguments": json.dumps(script[turn][1])}
        message = {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if turn < len(script) else "stop"}
    return ChatCompletion(id="1", object="chat.completion", created=0, model="m", choices=[choice]).model_dump_json()


def image(_):
    content = types.Content(role="model", parts=[types.Part.from_bytes(data=COVER, mime_type="image/png")])
    reply = types.GenerateContentResponse(candidates=[types.Candidate(content=content)])
    return reply.model_dump_json(by_alias=True, exclude_none=True)


def found(asked):
    # Tavily's client has no types for its replies, so these are the fields that it reads itself.
    result = {"title": "Tides", "url": "https://example.com/tides", "content": "The moon pulls.", "score": 1}
    return json.dumps({"query": asked["query"], "results": [result]})


class StandIns(BaseHTTPRequestHandler):
    def do_POST(self):
        answers = {"/chat/completions": chat, "/search": found, ":generateContent": image}
        (answer,) = (answer for ending, answer in answers.items() if self.path.endswith(ending))
        body = answer(json.loads(self.rfile.read(int(self.headers["content-length"])))).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def agent():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIns) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        urls = dict.fromkeys(("OPENAI_BASE_URL", "TAVILY_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url)
        settings = os.environ | KEYS | urls | {"OPENAI_WEBSOCKET": "0"}
        program = [sys.executable, EXAMPLE / "agent.py", "How tides work"]
        with subprocess.Popen(program, env=settings, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            yield process
            process.kill()
        server.shutdown()


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_the_post_is_published_only_when_a_person_approves(agent, decision):
    published = Path("content/published/tides")
    with open_store(".openbox/governance.db") as store:
        desk = Approvals(store)
        until(lambda: desk.pending() or agent.poll() is not None)
        (request,) = desk.pending()
        assert (request.tool, request.args["markdown"], published.exists()) == ("publish", POST, False)
        assert Path("content/drafts/tides/cover.png").read_bytes() == COVER
        getattr(desk, decision)(request.id, by="the editor")
        said = agent.communicate(timeout=60)[0].decode()
        work = [record.body["event"] for record in search(store, Filter(kinds=("operation",)))]
        assert verify(store).ok
    assert agent.returncode == 0
    if decision == "approve":
        assert ((published / "post.md").read_text(), (published / "cover.png").read_bytes()) == (POST, COVER)
    else:
        assert ("was not approved" in said, published.exists()) == (True, False)
    reaching = {(e["workflow_type"], e["activity_type"]) for e in work if e["spans"][0]["hook_type"] == "http_request"}
    assert reaching >= {("researcher", "web_search"), ("writer", "make_cover"), ("writer", "llm_call")}
    kept = b"".join(path.read_bytes() for path in Path(".openbox").glob("*.db*"))
    assert [key for key in KEYS.values() if key.encode() in kept] == []


@pytest.mark.parametrize("check", ["lint", "test"])
def test_its_policy_is_sound(check):
    assert command("policy", check, str(EXAMPLE / "openbox.yaml")).status == 0


def test_its_lock_pins_the_runtime():
    assert "\nagent-rt==0.0.3 " in (EXAMPLE / "requirements.lock").read_text()
