"""The real Claude Code program, with a scripted model on loopback."""

import contextlib
import importlib.util
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests import needs

QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
)


def bash(command):
    return "Bash", {"command": command}


def read(path):
    return "Read", {"file_path": str(path)}


def write(path, content):
    return "Write", {"file_path": str(path), "content": content}


def edit(path, old, new):
    return "Edit", {"file_path": str(path), "old_string": old, "new_string": new}


class Model(ThreadingHTTPServer):
    """Makes one tool call a turn, then says "Done". A step is a call, or a function from the results so far to one."""

    def __init__(self, steps):
        super().__init__(("127.0.0.1", 0), _Messages)
        self.steps, self.requests, self.results = steps, [], []

    def next_block(self, request):
        self.requests.append(request)
        contents = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
        results = [block["content"] for content in contents for block in content if block["type"] == "tool_result"]
        self.results = [each if isinstance(each, str) else json.dumps(each) for each in results]
        if len(results) >= len(self.steps):
            return {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        step = self.steps[len(results)]
        name, args = step(self.results) if callable(step) else step
        call = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        return call, {"type": "input_json_delta", "partial_json": json.dumps(args)}


class _Messages(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0] != "/v1/messages":
            self.send_error(404)
            return
        block, delta = self.server.next_block(request)
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(self.server.requests)}", "type": "message", "role": "assistant", "content": []}
        stop = "tool_use" if block["type"] == "tool_use" else "end_turn"
        events = {
            "message_start": {"message": message | {"model": request["model"], "usage": usage}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for kind, fields in events.items():
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def log_message(self, *_):
        pass


def _program():
    """The copy in the `claude-agent-sdk` wheel, and never one that is on PATH."""
    package = importlib.util.find_spec("claude_agent_sdk")
    if not (package and (path := Path(package.origin).parent / "_bundled" / "claude").exists()):
        needs.missing("Python packages")
    return str(path)


@contextlib.contextmanager
def started(project, *steps, prompt="Tidy up the project.", mode="dontAsk", **variables):
    """A session that goes on during the block, and has ended after it. Gives the model.

    Claude Code's own permissions allow every tool that is used here, so only a hook can stop one.
    """
    home = project.parent / "home"
    home.mkdir(exist_ok=True)
    with Model(steps) as model:
        threading.Thread(target=model.serve_forever, args=(0.01,), daemon=True).start()
        environment = dict.fromkeys(QUIET, "1") | {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "TMPDIR": str(home),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "ANTHROPIC_API_KEY": "scripted",
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}",
            "PYTHONPATH": str(Path(__file__).parents[2]),  # so that the hooks run this checkout
        }
        settings = ["--setting-sources", "", "--settings", str(project / ".claude" / "settings.json")]
        allowed = ["--permission-mode", mode, "--allowedTools", "Bash,Read,Write,Edit"]
        process = subprocess.Popen(
            [_program(), "-p", prompt, *settings, *allowed],
            cwd=project,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        try:
            yield model
            model.printed = process.communicate(timeout=120)[0]
        finally:
            process.kill()
            process.communicate()
            model.shutdown()


def run(project, *steps, **options):
    with started(project, *steps, **options) as model:
        return model
