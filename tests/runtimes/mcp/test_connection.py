"""The proxy's core, with the test playing both peers message by message."""

import asyncio
import contextlib

import pytest
from mcp import types
from mcp.server.lowlevel import Server
from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage
from openbox_core.errors import GovernanceHaltError, OpenBoxConfigError

from openbox_governance import Governance
from openbox_governance.runtimes.mcp import ServerEnded, relay
from openbox_governance.testing import FakeCore
from openbox_governance.testing.conformance.suite import until
from tests.runtimes.harnesses.mcp import connected

CARD = "4111 1111 1111 1111"
POLICY = {
    "rules": [
        {"id": "no", "tool": "wipe", "verdict": "block"},
        {"id": "stop", "tool": "escape", "verdict": "halt"},
        {"id": "ask", "tool": "pay", "verdict": "require_approval"},
        {"id": "once", "tool": "book", "limit": {"max": 1}, "verdict": "block"},
    ],
    "redact": [{"find": ["card"], "in": ["tool_args", "tool_result"]}],
}


class End:
    def __init__(self, streams):
        self.incoming, self.outgoing = streams

    async def send(self, **message):
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        await self.outgoing.send(SessionMessage(parsed))

    async def call(self, id, name, **params):
        await self.send(id=id, method="tools/call", params={"name": name, **params})

    async def next(self):
        message = (await asyncio.wait_for(self.incoming.receive(), 20)).message
        return message.model_dump(exclude_unset=True, exclude={"jsonrpc"})

    async def answer(self, **answer):
        request = await self.next()
        await self.send(id=request["id"], **answer)
        return request


class Wire:
    @contextlib.asynccontextmanager
    async def open(self, answer_seconds=None, **options):
        async with (
            Governance(on_tool_block="tell_model", instrument=False, **options) as self.governance,
            create_client_server_memory_streams() as (client, front),
            create_client_server_memory_streams() as (back, server),
        ):
            self.client, self.server = End(client), End(server)
            self.relaying = asyncio.ensure_future(relay(self.governance, front, back, answer_seconds=answer_seconds))
            yield self
            self.relaying.cancel()
            await asyncio.gather(self.relaying, return_exceptions=True)

    async def is_quiet(self):
        """A ping is the next thing that the server hears, and its answer the next that the client does."""
        await self.client.send(id="ping", method="ping")
        heard = await self.server.answer(result={})
        return heard["method"] == "ping" and await self.client.next() == {"id": "ping", "result": {}}


@pytest.fixture
async def wire(tmp_path):
    async with Wire().open(policy=POLICY, store=tmp_path / "store.db") as wire:
        yield wire


def text(words):
    return {"content": [{"type": "text", "text": words}]}


@pytest.mark.parametrize("method", ["resources/read", "prompts/get", "sampling/createMessage", "vendor/unknown"])
async def test_other_messages_cross_untouched_both_ways(wire, method):
    for sender, receiver in ((wire.client, wire.server), (wire.server, wire.client)):
        request = {"id": 7, "method": method, "params": {"card": CARD, "nothing": None, "_meta": {"a": 1}}}
        await sender.send(**request)
        assert await receiver.answer(result={"card": CARD}) == request
        assert await sender.next() == {"id": 7, "result": {"card": CARD}}
        for notice in ({"method": method}, {"method": "notifications/cancelled", "params": {"requestId": 9}}):
            await sender.send(**notice)
            assert await receiver.next() == notice


async def test_a_block_leaves_the_session_usable_and_a_halt_refuses_every_later_call(wire):
    await wire.client.call(1, "wipe")
    assert (await wire.client.next())["result"]["isError"] is True
    await wire.client.call(2, "look")
    assert (await wire.server.answer(result=text("seen")))["params"] == {"name": "look"}
    assert await wire.client.next() == {"id": 2, "result": text("seen")}
    for name in ("escape", "look"):
        await wire.client.call(3, name)
        assert "halted" in (await wire.client.next())["result"]["content"][0]["text"]
    assert await wire.is_quiet()
    await wire.client.outgoing.aclose()
    with pytest.raises(GovernanceHaltError):
        await wire.relaying


async def test_the_server_gets_masked_arguments(wire):
    await wire.client.call(1, "look", arguments={"card": CARD, "n": 1})
    assert (await wire.server.next())["params"]["arguments"] == {"card": "<CREDIT_CARD>", "n": 1}


async def test_text_structure_and_errors_are_masked_but_files_are_not(wire):
    digits = CARD.replace(" ", "")
    files = [{"type": "image", "data": digits}, {"type": "resource", "resource": {"blob": digits}}]
    await wire.client.call(1, "look")
    await wire.server.answer(result={"content": text(CARD)["content"] + files, "structuredContent": {"card": CARD}})
    result = (await wire.client.next())["result"]
    assert result["content"][1:] == files
    assert result["content"][0]["text"][0] == result["structuredContent"]["card"][0] == "<"
    await wire.client.call(2, "look")
    await wire.server.answer(error={"code": 5, "message": f"Bad {CARD}", "data": [CARD]})
    error = (await wire.client.next())["error"]
    assert error["code"] == 5 and error["message"].startswith("Bad <") and "4111" not in str(error)


@pytest.mark.parametrize(
    "params",
    [
        {"name": ["wipe"]},
        {"name": "look", "arguments": '{"a": 1}'},
        {"name": "look", "arguments": []},
        {"name": "look", "arguments": {"a": float("inf")}},
        {"name": "look", "Name": "wipe"},
        {"name": "look", "task": {}},
        {"name": "look", "requestState": "from elsewhere"},
    ],
)
async def test_a_call_that_cannot_be_judged_never_reaches_the_server(wire, params):
    await wire.client.send(method="tools/call", params={"name": "wipe"})
    await wire.client.send(id=1, method="tools/call", params=params)
    assert (await wire.client.next())["error"]["code"] == types.INVALID_PARAMS
    assert await wire.is_quiet()


async def test_no_result_gets_past_screening_by_its_id(wire):
    await wire.client.call(1, "look")
    asked = await wire.server.next()
    await wire.client.send(id="1", method="ping")
    assert (await wire.client.next())["error"]["code"] == types.INVALID_REQUEST
    await wire.server.send(id=1, result=text(CARD))
    await wire.client.send(method="notifications/cancelled", params={"requestId": 1})
    assert (await wire.server.next())["params"] == {"requestId": asked["id"]}
    assert await wire.is_quiet()
    await wire.server.send(id=asked["id"], result=text(CARD))
    assert await wire.is_quiet()


async def test_a_call_cannot_take_the_id_of_an_ungated_request(wire):
    await wire.client.send(id=1, method="resources/read")
    await wire.server.next()
    await wire.client.call("1", "wipe")
    assert (await wire.client.next())["error"]["code"] == types.INVALID_REQUEST


async def test_tasks_are_not_offered_and_their_results_cannot_be_fetched(wire):
    await wire.client.send(id=0, method="initialize")
    await wire.server.answer(result={"capabilities": {"tasks": {}, "tools": {}}})
    assert (await wire.client.next())["result"] == {"capabilities": {"tools": {}}}
    offer = {"io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}}
    await wire.client.call(1, "look", _meta=offer)
    assert "/tasks" not in str(await wire.server.answer(result={"resultType": "task", "taskId": "t-1"}))
    result = (await wire.client.next())["result"]
    assert result["isError"] and "t-1" not in str(result)
    await wire.server.send(method="notifications/tasks", params={"result": text(CARD)})
    await wire.client.send(id=2, method="tasks/result", params={"taskId": "t-1"})
    assert (await wire.client.next())["error"]["code"] == types.METHOD_NOT_FOUND
    assert await wire.is_quiet()


async def test_a_later_round_cannot_change_the_arguments_or_outlive_a_halt(wire):
    await wire.client.call(1, "look", arguments={"a": 1})
    await wire.server.answer(result={"resultType": "input_required", "requestState": "s", **text(CARD)})
    asked = (await wire.client.next())["result"]
    assert "content" not in asked
    await wire.client.call(2, "look", arguments={"a": 2}, requestState=asked["requestState"])
    assert "error" in await wire.client.next()
    await wire.client.call(3, "escape")
    await wire.client.next()
    await wire.client.call(4, "look", arguments={"a": 1}, requestState=asked["requestState"])
    assert (await wire.client.next())["result"]["isError"]
    assert await wire.is_quiet()


@pytest.mark.parametrize("change", [{"name": "wipe"}, {"requestState": "s"}], ids=str)
async def test_a_later_round_must_bring_its_own_name_and_its_ticket_which_is_good_once(wire, change):
    await wire.client.call(1, "look", arguments={"a": 1})
    await wire.server.answer(result={"resultType": "input_required", "requestState": "s"})
    again = {
        "name": "look",
        "arguments": {"a": 1},
        "requestState": (await wire.client.next())["result"]["requestState"],
    }
    await wire.client.call(2, **again | change)
    assert (await wire.client.next())["error"]["code"] == types.INVALID_PARAMS
    await wire.client.call(3, **again)
    assert (await wire.server.next())["params"] == again | {"requestState": "s"}
    await wire.client.call(4, **again)
    assert (await wire.client.next())["error"]["code"] == types.INVALID_PARAMS


async def test_the_rounds_of_a_real_client_count_as_one_call_and_its_result_is_screened(tmp_path):
    async def list_tools(context, params):
        return types.ListToolsResult(
            tools=[types.Tool(name=n, input_schema={"type": "object"}) for n in ("book", "wipe")]
        )

    async def call_tool(context, params):
        if params.request_state != "ours":
            return types.InputRequiredResult(request_state="ours")
        return types.CallToolResult(content=[types.TextContent(text=f"Booked on {CARD}")])

    server = Server("rounds", on_list_tools=list_tools, on_call_tool=call_tool)
    options = {"store": tmp_path / "store.db", "on_tool_block": "tell_model", "hide_refused_tools": True}
    async with Governance(policy=POLICY, **options) as governance, connected(governance, server) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["book"]
        assert (await client.call_tool("book")).content[0].text.startswith("Booked on <")
        assert (await client.call_tool("book")).is_error


async def test_a_waiting_approval_sends_rising_progress_and_holds_nothing_up(wire):
    await wire.client.call(1, "pay", _meta={"progressToken": 0})
    waiting = (await wire.client.next())["params"]
    assert waiting == {"progressToken": 0, "progress": 0, "message": "Waiting for approval"}
    await wire.client.call(2, "look")
    assert (await wire.server.answer(result=text("seen")))["params"]["name"] == "look"
    assert (await wire.client.next())["id"] == 2
    wire.governance.approvals.approve(wire.governance.approvals.pending()[0].id, by="the test")
    asked = await wire.server.next()
    await wire.server.send(method="notifications/progress", params={"progressToken": 0, "progress": 0, "total": 2})
    assert (await wire.client.next())["params"] == {"progressToken": 0, "progress": 1, "total": 3}
    await wire.server.send(id=asked["id"], result=text("paid"))
    assert await wire.client.next() == {"id": 1, "result": text("paid")}


async def test_cancelling_a_waiting_call_withdraws_its_request(wire):
    await wire.client.call(1, "pay")
    await until(wire.governance.approvals.pending)
    await wire.client.send(method="notifications/cancelled", params={"requestId": 1})
    await until(lambda: not wire.governance.approvals.pending())
    assert await wire.is_quiet()


async def test_the_servers_end_delivers_what_it_answered_and_fails_the_rest():
    with FakeCore() as core:
        async with Wire().open(**core.options, screen_output=True) as wire:
            await wire.client.call(1, "slow")
            await wire.server.next()
            await wire.client.send(id=2, method="ping")
            await wire.server.next()
            await wire.client.call(3, "look")
            await wire.server.answer(result=text("seen"))
            await wire.server.outgoing.aclose()
            answers = {each["id"]: each for each in [await wire.client.next() for _ in range(3)]}
            with pytest.raises(ServerEnded):
                await wire.relaying
            core.assert_closed()
    assert answers[3]["result"] == text("seen")
    assert answers[1]["error"]["code"] == answers[2]["error"]["code"] == types.CONNECTION_CLOSED


async def test_pausing_is_refused_at_the_start(tmp_path):
    async with Wire().open(policy=POLICY, store=tmp_path / "store.db", on_approval="pause") as wire:
        with pytest.raises(OpenBoxConfigError, match="cannot pause"):
            await wire.relaying


async def test_an_edit_must_meet_the_schema_that_the_server_listed(wire):
    listed = {"name": "pay", "inputSchema": {"properties": {"to": {"type": "string"}}}}
    await wire.client.send(id=1, method="tools/list")
    await wire.server.answer(result={"tools": [listed]})
    await wire.client.next()
    await wire.client.call(2, "pay", arguments={"to": "kim"})
    await until(wire.governance.approvals.pending)
    with pytest.raises(ValueError, match="to must be of type string"):
        wire.governance.approvals.approve(wire.governance.approvals.pending()[0].id, by="li", args={"to": None})
