import asyncio
import contextlib
import json
from types import MappingProxyType

import anyio
from mcp import Client, types
from mcp.server.lowlevel import Server

from openbox_governance.runtimes.mcp import relay
from openbox_governance.testing.conformance import CHAT_CHECKS, Seen

NO_MODEL = "The model is the client's, and the proxy never sees it."
OTHER_PROCESS = "A tool runs in the server's process, where the proxy sees nothing."
NO_RESUME = "A connection cannot be saved and resumed, so a call waits for its approval."


class Harness:
    cannot = MappingProxyType(
        dict.fromkeys(("model_calls", "blocked_prompt", "model_error", "masked_prompt", "masked_reply"), NO_MODEL)
        | dict.fromkeys(("streams", "masked_stream", "restored_reply"), NO_MODEL)
        | dict.fromkeys(("sub_agents", "hook_attribution", "caught_refusal"), OTHER_PROCESS)
        | dict.fromkeys(("restored_by_sub_agent", "restored_to_decorated_tool"), OTHER_PROCESS)
        | dict.fromkeys(CHAT_CHECKS, "The chat is the client's, and the proxy never sees it.")
        | dict.fromkeys(("pause", "restored_after_pause"), NO_RESUME)
    )

    async def run(self, governance, scenario):
        async with connected(governance, server_of(scenario)) as client:
            seen = [*scenario.history, Seen("user", scenario.prompt)]
            while (turn := await scenario.turn(seen)).calls:
                results = await asyncio.gather(
                    *(client.call_tool(made.name, dict(made.arguments)) for made in turn.calls)
                )
                seen += [Seen("assistant", ""), *(Seen("tool", result.model_dump_json()) for result in results)]
        return turn.text


def server_of(scenario):
    async def list_tools(context, params):
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in scenario.tools]
        return types.ListToolsResult(tools=tools)

    async def call_tool(context, params):
        value = await scenario.run_tool(params.name, params.arguments or {})
        content = [types.TextContent(text=json.dumps(value))]
        return types.CallToolResult(content=content, structured_content={"result": value})

    return Server("scenario", on_list_tools=list_tools, on_call_tool=call_tool)


@contextlib.contextmanager
def pipes():
    """The package's own memory streams carry the sender's context to the server, which no real pipe does."""
    (left_out, right_in), (right_out, left_in) = (anyio.create_memory_object_stream(1) for _ in range(2))
    with left_out, right_in, right_out, left_in:
        yield (left_in, left_out), (right_in, right_out)


@contextlib.asynccontextmanager
async def connected(governance, server, **options):
    """A real client and server around the proxy. Leaving raises the refusal that ended the run, if one did."""
    with pipes() as (client_end, front), pipes() as (back, server_end):
        serving = asyncio.ensure_future(server.run(*server_end, server.create_initialization_options()))
        relaying = asyncio.ensure_future(relay(governance, front, back))
        relaying.add_done_callback(lambda _: front[1].close())
        try:
            async with Client(contextlib.nullcontext(client_end), **options) as client:
                try:
                    yield client
                except asyncio.CancelledError:
                    relaying.cancel()  # as a signal does; the client's hang-up alone would complete the run
                    raise
            await client_end[1].aclose()
            await relaying
        finally:
            relaying.cancel()
            serving.cancel()
            await asyncio.gather(relaying, serving, return_exceptions=True)
