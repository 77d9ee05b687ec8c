"""However a reply is read, the reader gets the judged text and the call's row closes once."""

import asyncio
import gc
import gzip
import itertools
import json
import random

import httpx
import httpx2
import pytest
from pydantic import BaseModel

from openbox_governance import GovernanceBlockedError, OpenBoxError
from openbox_governance.testing.loopback import HttpReply
from openbox_governance.testing.script import Turn
from tests.runtimes.clients.apis import NO_TLS, Chat, Messages, Responses, sse
from tests.runtimes.clients.either import CARD, MASKING, entered, got, read, user

SAYS, MASKED = f"It is {CARD}.", "It is <CREDIT_CARD>."
SSE = {"content-type": "text/event-stream"}


class Answer(BaseModel):
    card: str


def model_rows(core):
    core.assert_closed()
    return [each for each in core.find(event="ActivityCompleted") if each["activity_type"] == "llm_call"]


async def test_every_way_to_read_a_reply_gets_it_masked(wire, api, is_async):
    client, endpoint = wire(api, SAYS, MASKING, is_async)
    resource, request = api.resource(client), api.request(user(f"Is it {CARD}?"))
    seen = [await got(resource.create(**request))]
    assert api.text(seen[0]) == MASKED
    raw = await got(resource.with_raw_response.create(**request))
    assert api.text(await got(raw.parse())) == MASKED and raw.elapsed.total_seconds() > 0
    seen += [raw.http_response.text, await read(await got(resource.create(**request, stream=True)))]
    seen.append(await read(await got((await got(resource.with_raw_response.create(**request, stream=True))).parse())))
    for stream in (False, True):
        async with entered(resource.with_streaming_response.create(**request, stream=stream)) as response:
            seen.append(await read(response.iter_lines()))
    async with entered(resource.stream(**request)) as helper:
        seen.append(await read(helper))
    seen.append(await got(client.post(api.path, body=request, cast_to=object)))
    seen.append((await got(client.post(api.path, body=request, cast_to=httpx2.Response))).text)
    for each in map(str, [*seen, *endpoint.bodies]):
        assert "<CREDIT_CARD>" in each and "111" not in each
    assert len(endpoint.bodies) == 9


async def test_parse_gets_the_masked_reply(wire, api, is_async):
    client, _ = wire(api, json.dumps({"card": CARD}), MASKING, is_async)
    name = {Chat: "response_format", Responses: "text_format", Messages: "output_format"}[type(api)]
    reply = await got(api.resource(client).parse(**api.request(user("Hi")), **{name: Answer}))
    assert "Answer(card='<CREDIT_CARD>')" in repr(reply) and "111" not in repr(reply)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_refused_reply_is_raised_once_and_none_of_it_is_read(wire, api, is_async, stream):
    rule = {"id": "no", "event": "reply", "when": 'reply.contains("secret")', "verdict": "block"}
    client, endpoint = wire(api, "The secret", {"rules": [rule]}, is_async, client={"max_retries": 2})

    async def first_piece():
        reply = await got(api.resource(client).create(**api.request(user("Hi")), stream=stream))
        return await anext(reply) if is_async else next(reply)

    with pytest.raises(GovernanceBlockedError):
        await first_piece()
    assert len(endpoint.bodies) == 1


async def test_a_stream_is_the_same_however_its_bytes_are_cut(wire, api):
    chance = random.Random(1)
    body = api.streamed(Turn(f"é\u2028{SAYS}\nBye"), {})

    def provider(_):
        sent = b": hello\n\n" + body
        sent = chance.choice([sent, sent.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + sent, sent.rstrip()])
        cuts = [0, *sorted(chance.sample(range(len(sent)), chance.choice([0, 5, 400]))), len(sent)]
        return httpx2.Response(200, headers=SSE, content=(sent[a:b] for a, b in itertools.pairwise(cuts)))

    transport = {"http_client": httpx2.Client(transport=httpx2.MockTransport(provider))}
    client, _ = wire(api, policy=MASKING, client=transport)
    for _ in range(20):
        events = str(list(api.resource(client).create(**api.request(user("Hi")), stream=True)))
        assert repr(f"é\u2028{MASKED}\nBye") in events and "111" not in events


def test_a_compressed_reply_is_masked_on_the_older_httpx_too(wire):
    api = Chat()
    client, endpoint = wire(api, policy=MASKING, client={"http_client": httpx.Client(**NO_TLS)})
    packed = gzip.compress(json.dumps(api.whole(Turn(SAYS))).encode())
    endpoint.reply = lambda _: HttpReply(packed, headers={"content-encoding": "gzip"})
    assert api.text(client.chat.completions.create(**api.request(user("Hi")))) == MASKED


def test_each_choice_keeps_its_own_text(wire):
    client, endpoint = wire(Chat(), policy=MASKING)
    said = [{"content": "One\nand two"}, {"content": [{"type": "text", "text": SAYS}]}, {"refusal": SAYS}]
    endpoint.reply = lambda _: HttpReply({"choices": [{"index": n, "message": each} for n, each in enumerate(said)]})
    reply = client.post("/chat/completions", body={"messages": user("Hi")}, cast_to=object)
    assert [each["message"] for each in reply["choices"]] == json.loads(json.dumps(said).replace(SAYS, MASKED))


@pytest.mark.parametrize("how", ["closed", "dropped", "unread"])
async def test_a_stream_that_is_left_closes_its_row_and_its_run(wire, fake_core, api, is_async, how):
    start = api.streamed(Turn("A long answer"), {}).partition(b"\n\n")[0] + b"\n\n"

    async def slowly():
        yield start
        await asyncio.Event().wait()

    def provider(_):
        return httpx2.Response(200, headers=SSE, content=slowly() if is_async else iter([start] * 9))

    http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(provider))
    client, _ = wire(api, is_async=is_async, client={"http_client": http_client})
    stream = await got(api.resource(client).create(**api.request(user("Hi")), stream=True))
    if how != "unread":
        assert await anext(stream) if is_async else next(stream)
    if how == "closed":
        await got(stream.close())
    else:
        del stream
    async with asyncio.timeout(10):
        while not fake_core.find(event="WorkflowFailed"):
            await asyncio.sleep(0.02)
            if how != "closed" and not fake_core.find(event="WorkflowFailed"):
                gc.collect()
    assert [row["status"] for row in model_rows(fake_core)] == ["cancelled"]


@pytest.mark.parametrize("ending", ["cut off", "error"])
async def test_a_screened_stream_that_fails_shows_none_of_its_text(wire, fake_core, api, is_async, ending):
    client, endpoint = wire(api, is_async=is_async, screen_output=True)
    start = b"\n\n".join(api.streamed(Turn(SAYS), {}).split(b"\n\n")[:6]) + b"\n\n"
    error = sse([{"type": "error", "error": {"message": "Overloaded"}}]) if ending == "error" else b""
    endpoint.reply = lambda _: HttpReply(start + error, headers=SSE)
    stream = await got(api.resource(client).create(**api.request(user("Hi")), stream=True))
    with pytest.raises(Exception, match="Overloaded" if error else "cut off"):
        await anext(stream) if is_async else next(stream)
    endpoint.governance.close()
    assert [row["status"] for row in model_rows(fake_core)] == ["failed"]


def test_an_error_that_holds_unjudged_text_is_not_passed_on(wire):
    client, endpoint = wire(api := Responses(), policy=MASKING)
    failed = {"type": "response.failed", "response": api.whole(Turn(SAYS))}
    endpoint.reply = lambda _: HttpReply(sse([failed]), headers=SSE)
    with pytest.raises(OpenBoxError, match="reported an error"):
        next(api.resource(client).create(**api.request(user("Hi")), stream=True))


def test_a_piece_of_a_stream_that_cannot_be_judged_is_not_passed_on(wire, api):
    client, endpoint = wire(api, policy=MASKING)
    endpoint.reply = lambda _: HttpReply(f"data: {SAYS}\n\n".encode() + api.streamed(Turn(SAYS), {}), headers=SSE)
    with api.resource(client).with_streaming_response.create(**api.request(user("Hi")), stream=True) as response:
        assert MASKED in (text := response.text()) and CARD not in text


def test_a_reply_that_is_not_json_is_refused_only_if_it_must_be_judged(wire, api):
    for policy in (None, MASKING):
        client, endpoint = wire(api, policy=policy)
        endpoint.reply = lambda _: HttpReply(SAYS.encode(), headers={"content-type": "text/plain"})
        if policy is None:
            assert api.resource(client).create(**api.request(user("Hi"))) == SAYS
    with pytest.raises(OpenBoxError, match="not in its API's format"):
        api.resource(client).create(**api.request(user("Hi")))


@pytest.mark.parametrize("stream", [False, True])
def test_tokens_count_against_a_budget_and_a_stream_gets_no_chunk_that_it_did_not_ask_for(wire, api, stream):
    rule = {"id": "tokens", "event": "model", "when": "run.tokens == 110", "verdict": "block"}
    client, endpoint = wire(api, policy={"rules": [rule]})

    def ask():
        reply = api.resource(client).create(**api.request(user("Hi")), stream=stream)
        assert all(getattr(chunk, "choices", True) for chunk in (list(reply) if stream else ()))

    with pytest.raises(GovernanceBlockedError, match="tokens"), endpoint.governance.run_scope():
        [ask(), ask()]
    assert len(endpoint.bodies) == 1
