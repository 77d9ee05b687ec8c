"""The three APIs from both ends: a loopback endpoint that plays a scenario, and a tool loop on the real client."""

import asyncio
import contextlib
import inspect
import json
import ssl
from types import MappingProxyType

import anthropic
import httpx2
import openai

from openbox_governance import OpenBoxError
from openbox_governance.runtimes import anthropic as governed_anthropic
from openbox_governance.runtimes import openai as governed_openai
from openbox_governance.testing.conformance import Seen
from openbox_governance.testing.loopback import HttpReply, LoopbackServer

MODEL = "house"
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "amount": {"type": "integer"}}}
# Loading the system's certificates would take longer than a test.
NO_TLS = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "trust_env": False}


def sse(events, done=False):
    lines = [
        (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n" for each in events
    ]
    return ("".join(lines) + "data: [DONE]\n\n" * done).encode()


def pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def text_in(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


class Endpoint(LoopbackServer):
    """`bodies` and `paths` have each request. Set `reply` to a function of the body to answer in the script's place."""

    def __init__(self, api, scenario):
        self.api, self.scenario, self.bodies, self.paths, self.reply = api, scenario, [], [], None
        super().__init__(self._answer)

    async def _answer(self, request, _):
        body = json.loads(request.body) if request.body.startswith(b"{") else {}
        self.bodies.append(body)
        self.paths.append(request.path)
        if self.reply:
            return self.reply(body).encode()
        try:
            turn = await self.scenario.turn(self.api.seen(body))
        except Exception as error:
            return HttpReply({"error": {"message": str(error)}}, 500).encode()
        if body.get("stream"):
            return HttpReply(self.api.streamed(turn, body), headers={"content-type": "text/event-stream"}).encode()
        return HttpReply(self.api.whole(turn)).encode()

    def client(self, is_async=True, **options):
        http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(**NO_TLS)
        options = {"base_url": self.url + self.api.base, "api_key": "none", "max_retries": 0, **options}
        return self.api.clients[is_async](**{"http_client": http_client, **options})


class Loop:
    """The conformance harness: a loop as an application would write it."""

    cannot = MappingProxyType(
        dict.fromkeys(
            ("pause", "restored_after_pause", "chat_during_pause"),
            "The loop is your own code, which cannot be saved and resumed, so a call waits for its approval.",
        )
        | {
            "summarised_chat": "The chat is your own list, which is never changed. Only what is sent is masked.",
            "decorated_tool_in_chat": "The runtime gives a tool no context object, so there is nothing to leave out.",
        }
    )

    async def run(self, governance, scenario):
        return await self.chat(governance, scenario, {})

    async def chat(self, governance, scenario, saved):
        if governance.options.on_approval == "pause":
            # Or the check would wait out its time limit. test_requests.py shows that the call does wait.
            raise NotImplementedError("a loop cannot pause")
        return await self.loop(governance, scenario, saved)

    async def loop(self, governance, scenario, saved):
        chat = saved.setdefault("chat", [message for seen in scenario.history for message in self.messages(seen)])
        chat.append({"role": "user", "content": scenario.prompt})
        tools = {name: tool(governance, scenario, name) for name in scenario.tools}
        with contextlib.closing(Endpoint(self, scenario)) as endpoint:
            async with (
                self.govern(endpoint.client(), governance) as client,
                governance.run_scope(scenario.prompt, model=MODEL),
            ):
                while True:
                    request = self.request(chat, tools=[self.tool(name) for name in tools])
                    if scenario.stream:
                        reply = await self.stream(client, request, scenario.chunks)
                    else:
                        reply = await self.resource(client).create(**request)
                    chat += self.kept(reply)
                    if not (calls := self.calls(reply)):
                        return self.text(reply)
                    made = [result_of(tools[name], args) for _, name, args in calls]
                    results = await asyncio.gather(*made, return_exceptions=True)
                    if failed := [each for each in results if isinstance(each, BaseException)]:
                        raise failed[0]
                    chat += self.results([(call[0], result) for call, result in zip(calls, results, strict=True)])


def tool(governance, scenario, name):
    # One check brings a function that is decorated already, which a loop calls as it is.
    if scenario.tools[name] and name in inspect.getclosurevars(scenario.tools[name]).nonlocals:
        return lambda **args: scenario.run_tool(name, args)

    @governance.tool(name=name)
    async def body(text: str | None = None, amount: int | None = None):
        return await scenario.run_tool(name, {"text": text, "amount": amount})

    return body


async def result_of(function, args):
    try:
        return str(await function(**args))
    except OpenBoxError as refusal:
        if not getattr(refusal, "told", False):
            raise
        return str(refusal)


class Chat(Loop):
    base, path, clients = "/v1", "/chat/completions", (openai.OpenAI, openai.AsyncOpenAI)
    govern = staticmethod(governed_openai.govern)
    usage = MappingProxyType({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110})

    def resource(self, client):
        return client.chat.completions

    def request(self, chat, **more):
        return {"model": MODEL, "messages": chat, **more}

    def tool(self, name):
        return {"type": "function", "function": {"name": name, "parameters": SCHEMA, "strict": True}}

    async def stream(self, client, request, chunks):
        async with client.chat.completions.stream(**request) as stream:
            chunks += [event.delta async for event in stream if event.type == "content.delta" and event.delta]
            return await stream.get_final_completion()

    def kept(self, reply):
        return [reply.choices[0].message]

    def text(self, reply):
        return reply.choices[0].message.content

    def calls(self, reply):
        made = reply.choices[0].message.tool_calls or ()
        return [(each.id, each.function.name, json.loads(each.function.arguments)) for each in made]

    def results(self, results):
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text in results]

    def messages(self, seen):
        if seen.role == "tool":
            return self.results([(seen.answers, seen.text)])
        calls = [
            {"id": each, "type": "function", "function": {"name": "pay", "arguments": "{}"}} for each in seen.calls
        ]
        return [{"role": seen.role, "content": seen.text} | ({"tool_calls": calls} if calls else {})]

    def seen(self, body):
        return [
            Seen(
                each["role"],
                text_in(each.get("content")) + "".join(call["function"]["arguments"] for call in calls),
                [call["id"] for call in calls],
                each.get("tool_call_id"),
            )
            for each in body["messages"]
            for calls in [each.get("tool_calls") or ()]
        ]

    def whole(self, turn):
        calls = [
            {
                "id": each.id,
                "type": "function",
                "function": {"name": each.name, "arguments": json.dumps(each.arguments)},
            }
            for each in turn.calls
        ]
        message = {"role": "assistant", "content": turn.text or None, "tool_calls": calls or None}
        logprobs = {"content": [{"token": each, "logprob": 0, "top_logprobs": []} for each in pieces(turn.text)]}
        choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": logprobs}
        usage = self.usage | {"prompt_tokens_details": {"cached_tokens": 90}}
        return {
            "id": "1",
            "created": 1,
            "model": MODEL,
            "object": "chat.completion",
            "choices": [choice],
            "usage": usage,
        }

    def streamed(self, turn, body):
        whole = self.whole(turn)
        about = {"id": "1", "created": 1, "model": MODEL, "object": "chat.completion.chunk"}
        calls = whole["choices"][0]["message"]["tool_calls"] or ()
        deltas = [{"role": "assistant", "content": ""}, *({"content": each} for each in pieces(turn.text))]
        deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
        choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": "stop"}]
        chunks = [about | {"choices": [{"index": 0, **each}]} for each in choices]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(about | {"choices": [], "usage": whole["usage"]})
        return sse(chunks, done=True)


class Responses(Loop):
    base, path, clients = "/v1", "/responses", (openai.OpenAI, openai.AsyncOpenAI)
    govern = staticmethod(governed_openai.govern)

    def resource(self, client):
        return client.responses

    def request(self, chat, **more):
        return {"model": MODEL, "input": chat, **more}

    def tool(self, name):
        return {"type": "function", "name": name, "parameters": SCHEMA}

    async def stream(self, client, request, chunks):
        async with client.responses.stream(**request) as stream:
            chunks += [each.delta async for each in stream if each.type == "response.output_text.delta" and each.delta]
            return await stream.get_final_response()

    def kept(self, reply):
        return reply.output

    def text(self, reply):
        return reply.output_text

    def calls(self, reply):
        made = [each for each in reply.output if each.type == "function_call"]
        return [(each.call_id, each.name, json.loads(each.arguments)) for each in made]

    def results(self, results):
        return [{"type": "function_call_output", "call_id": call_id, "output": text} for call_id, text in results]

    def messages(self, seen):
        if seen.role == "tool":
            return self.results([(seen.answers, seen.text)])
        calls = [{"type": "function_call", "call_id": each, "name": "pay", "arguments": "{}"} for each in seen.calls]
        return calls or [{"role": seen.role, "content": seen.text}]

    def seen(self, body):
        seen, given = [], body["input"]
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            if item.get("type") == "function_call":
                role = "system" if seen and seen[-1].calls else "assistant"
                seen.append(Seen(role, item["arguments"], [item["call_id"]]))
            elif item.get("type") == "function_call_output":
                seen.append(Seen("tool", text_in(item["output"]), answers=item["call_id"]))
            else:
                seen.append(Seen(item["role"], text_in(item["content"])))
        return seen

    def whole(self, turn):
        calls = [
            {"type": "function_call", "id": f"fc{n}", "call_id": each.id, "name": each.name}
            | {"arguments": json.dumps(each.arguments)}
            for n, each in enumerate(turn.calls)
        ]
        logprobs = [{"token": each, "logprob": 0, "top_logprobs": [], "bytes": []} for each in pieces(turn.text)]
        part = {"type": "output_text", "text": turn.text, "annotations": [], "logprobs": logprobs}
        message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}
        usage = {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 90}}
        about = {"id": "1", "object": "response", "model": MODEL, "status": "completed", "error": None}
        return about | {"output": calls or [message], "usage": usage}

    def streamed(self, turn, body):
        whole = self.whole(turn)
        events = [("created", {"response": whole | {"output": [], "usage": None, "status": "in_progress"}})]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index}
            events.append(("output_item.added", at | {"item": item | ({"content": []} if "content" in item else {})}))
            for part in item.get("content", ()):
                inside = at | {"content_index": 0, "item_id": "m", "logprobs": []}
                events.append(("content_part.added", inside | {"part": part | {"text": "", "logprobs": []}}))
                events += [("output_text.delta", inside | {"delta": each}) for each in pieces(part["text"])]
                events.append(("output_text.done", inside | {"text": part["text"]}))
                events.append(("content_part.done", inside | {"part": part}))
            events.append(("output_item.done", at | {"item": item}))
        events.append(("completed", {"response": whole}))
        return sse({"type": f"response.{kind}", "sequence_number": n, **more} for n, (kind, more) in enumerate(events))


class Messages(Loop):
    base, path, clients = "", "/v1/messages", (anthropic.Anthropic, anthropic.AsyncAnthropic)
    govern = staticmethod(governed_anthropic.govern)

    def resource(self, client):
        return client.messages

    def request(self, chat, **more):
        return {"model": MODEL, "max_tokens": 100, "messages": chat, **more}

    def tool(self, name):
        return {"name": name, "input_schema": SCHEMA}

    async def stream(self, client, request, chunks):
        async with client.messages.stream(**request) as stream:
            chunks += [text async for text in stream.text_stream if text]
            return await stream.get_final_message()

    def kept(self, reply):
        return [{"role": "assistant", "content": reply.content}]

    def text(self, reply):
        return "".join(block.text for block in reply.content if block.type == "text")

    def calls(self, reply):
        return [(each.id, each.name, each.input) for each in reply.content if each.type == "tool_use"]

    def results(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in results]
        return [{"role": "user", "content": blocks}]

    def messages(self, seen):
        if seen.role == "tool":
            return self.results([(seen.answers, seen.text)])
        calls = [{"type": "tool_use", "id": each, "name": "pay", "input": {}} for each in seen.calls]
        return [{"role": seen.role, "content": calls or seen.text}]

    def seen(self, body):
        seen = []
        for message in body["messages"]:
            assert message["role"] in ("user", "assistant")
            blocks = [] if isinstance(message["content"], str) else message["content"]
            results, calls = ([each for each in blocks if each["type"] == kind] for kind in ("tool_result", "tool_use"))
            seen += [Seen("tool", text_in(each["content"]), answers=each["tool_use_id"]) for each in results]
            if text := text_in(message["content"]) + "".join(json.dumps(each["input"]) for each in calls):
                seen.append(Seen(message["role"], text, [each["id"] for each in calls]))
        return seen

    def whole(self, turn):
        calls = [{"type": "tool_use", "id": each.id, "name": each.name, "input": each.arguments} for each in turn.calls]
        usage = {
            "input_tokens": 4,
            "cache_creation_input_tokens": 6,
            "cache_read_input_tokens": 90,
            "output_tokens": 10,
        }
        about = {"id": "1", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
        content = calls or [{"type": "text", "text": turn.text}]
        return about | {"content": content, "stop_reason": "tool_use" if calls else "end_turn"}

    def streamed(self, turn, body):
        whole = self.whole(turn)
        opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": each} for each in pieces(block["text"])]
            else:
                empty, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
                )
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": whole["stop_reason"]},
            "usage": {"output_tokens": 10},
        }
        return sse([*events, ending, {"type": "message_stop"}])
