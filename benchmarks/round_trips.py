"""How many round trips to a policy server does a run wait for? Exits with 1 when the target is missed."""

import asyncio
import statistics
import sys
import time
import uuid

import httpx
from agent_rt import AgentConfig, AgentLoop, ContentPart, ModelMessage, ModelSettings, ToolDefinition, ToolRegistry

from openbox_governance import create_openbox_agentrt
from openbox_governance.testing import FakeCore, ScriptedModel, call

LATENCY = 0.05
TOOL_CALLS = 9
REPEATS = 7
TARGET = 24

AGENT = AgentConfig(name="Benchmark", instructions="Look things up.", model=ModelSettings(model="scripted"))
MESSAGES = [ModelMessage(role="user", content=(ContentPart(type="text", text="Look up nine things."),))]


def build_loop():
    async def lookup(arguments, cancellation_token=None):
        return arguments["n"]

    tools = ToolRegistry()
    tools.register(ToolDefinition("lookup", "Look up a thing.", {"type": "object"}), handler=lookup)
    steps = [*(call("lookup", n=n) for n in range(TOOL_CALLS)), "Done."]
    return AgentLoop(ScriptedModel(steps), tool_registry=tools)


async def time_run(loop):
    began = time.perf_counter()
    result = await loop.run(AGENT, MESSAGES)
    seconds = time.perf_counter() - began
    if (result.termination_reason, result.turns, result.tool_calls) != ("completed", TOOL_CALLS + 1, TOOL_CALLS):
        raise SystemExit(f"The run did not do the work that is being measured: {result}")
    return seconds


async def time_round_trip(http):
    """One event over a bare HTTP client, so that none of the SDK's own cost is in the divisor."""
    run_id = uuid.uuid4().hex
    event = {"event_type": "WorkflowStarted", "workflow_id": run_id, "run_id": run_id}
    began = time.perf_counter()
    response = await http.post("/api/v1/governance/evaluate", json=event)
    seconds = time.perf_counter() - began
    response.raise_for_status()
    return seconds


async def main():
    plain = build_loop()
    samples, waits = [], []
    # The probes have a server of their own, since they would leave open runs in the record.
    with FakeCore(latency=LATENCY) as core, FakeCore(latency=LATENCY) as probed:
        async with (
            await create_openbox_agentrt(**core.options) as governance,
            httpx.AsyncClient(base_url=probed.url, headers={"Authorization": f"Bearer {probed.api_key}"}) as http,
        ):
            governed = governance.govern_loop(plain)
            for _ in range(REPEATS + 1):
                trip = statistics.median([await time_round_trip(http) for _ in range(5)])
                seconds = await time_run(governed)
                samples.append((seconds - await time_run(plain), trip))
                # Processing costs the same at any latency, so the difference counts only the waits.
                core.latency = 2 * LATENCY
                waits.append((await time_run(governed) - seconds) / LATENCY)
                core.latency = LATENCY
        core.assert_closed()
        events = len(core.events) / (2 * len(samples))

    samples = samples[1:]  # The first opens the connections.
    ratios = [added / trip for added, trip in samples]
    added, trip = (statistics.median(column) * 1000 for column in zip(*samples, strict=True))
    ratio = statistics.median(ratios)
    print(f"{TOOL_CALLS + 1} model calls and {TOOL_CALLS} tool calls send {events:g} events.")
    print(f"Governance adds {added:.0f} ms. One round trip takes {trip:.1f} ms.")
    waited = statistics.median(waits[1:])
    print(f"Waits in sequence, from doubling the latency: {waited:.1f}.")
    print(f"Added time in round trips: {ratio:.1f} (median of {REPEATS}; {min(ratios):.1f} to {max(ratios):.1f}).")
    print(f"The target of at most {TARGET} waits is {'met' if waited <= TARGET else 'missed'}.")
    return 0 if waited <= TARGET else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
