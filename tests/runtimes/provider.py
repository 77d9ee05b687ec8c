"""A model provider on a loopback port, for the real `openai` and `anthropic` clients."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai

# 100,000 input tokens, of which 99,000 are cached, in each provider's words.
OPENAI_USAGE = {
    "prompt_tokens": 100_000,
    "completion_tokens": 10,
    "total_tokens": 100_010,
    "prompt_tokens_details": {"cached_tokens": 99_000},
}
ZEROS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
ANTHROPIC_USAGE = {
    "input_tokens": 400,
    "cache_creation_input_tokens": 600,
    "cache_read_input_tokens": 99_000,
    "output_tokens": 10,
}


class Provider(ThreadingHTTPServer):
    """`models` has the model that each request named.

    The model "down" fails, "silent" reports no usage, "zeros" reports zeros, and "cut-off" gives half an answer in the
    Responses format.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.models = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def openai(self):
        http = openai.DefaultAsyncHttpxClient(verify=False)  # no TLS, so load no roots
        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=http)

    def anthropic(self):
        http = anthropic.DefaultAsyncHttpxClient(verify=False)
        return anthropic.AsyncAnthropic(base_url=self.url, api_key="none", max_retries=0, http_client=http)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.models.append(asked.get("model"))
        answer = (_anthropic if self.path.endswith("/messages") else _openai)(asked)
        if asked.get("stream"):
            names = [f"event: {each['type']}\n" if "type" in each else "" for each in answer]
            body = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in zip(names, answer, strict=True))
        else:
            body = json.dumps(answer)
        self.send_response(500 if asked.get("model") == "down" else 200)
        self.send_header("content-type", "text/event-stream" if asked.get("stream") else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _openai(asked):
    about = {"id": "1", "created": 1, "model": asked.get("model")}
    usage = {"silent": {}, "zeros": {"usage": ZEROS}}.get(asked.get("model"), {"usage": OPENAI_USAGE})
    said = {"role": "assistant", "content": "Hello."}
    if asked.get("model") == "cut-off":
        return about | {"object": "response", "status": "incomplete", "output": []}
    if not asked.get("stream"):
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        return about | usage | {"object": "chat.completion", "choices": [choice]}
    about["object"] = "chat.completion.chunk"
    chunks = [about | {"choices": [{"index": 0, "delta": said, "finish_reason": end}]} for end in (None, None, "stop")]
    wants_usage = (asked.get("stream_options") or {}).get("include_usage")
    return [*chunks, about | usage | {"choices": []}] if wants_usage else chunks


def _anthropic(asked):
    message = {"id": "1", "type": "message", "role": "assistant", "model": asked["model"], "usage": ANTHROPIC_USAGE}
    text = {"type": "text", "text": "Hello."}
    if not asked.get("stream"):
        return message | {"content": [text], "stop_reason": "end_turn"}
    return [
        {
            "type": "message_start",
            "message": message | {"content": [], "usage": ANTHROPIC_USAGE | {"output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": text},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " Bye."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]
