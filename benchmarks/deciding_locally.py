"""What `decide="local"` adds to a run, in round trips, with the processing on both sides.

The run is that of `round_trips`, under conditions, a budget and a mask. The agent holds its policy when the run starts.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.distance import at_a_distance
from benchmarks.round_trips import LATENCY, TOOL_CALLS, build_loop, time_round_trip, time_run
from benchmarks.served import served
from openbox_governance import create_openbox_agentrt
from openbox_governance.audit import Filter, search
from openbox_governance.store import open_store

TARGET = 2
REPEATS = 7
POLICY = """
version: 1
rules:
  - {id: far, tool: lookup, when: args.n > 100, verdict: block}
  - {id: negative, tool: lookup, when: args.n < 0, verdict: require_approval}
budgets: {tool_calls: 50, tokens: 1000000}
redact:
  - {find: [email], in: [prompt, tool_result, record]}
"""


async def _samples(url, key, home, repeats):
    """For each run: the time added until it returns, the same until it is on the record, and one round trip."""
    plain, samples = build_loop(), []
    options = {"api_url": url, "api_key": key, "decide": "local", "store": home / "agent.db"}
    async with (
        await create_openbox_agentrt(**options) as governance,
        httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as http,
    ):
        governed = governance.govern_loop(plain)
        for _ in range(repeats + 1):
            trip = statistics.median([await time_round_trip(http) for _ in range(5)])
            ungoverned, seconds = await time_run(plain), await time_run(governed)
            returned = time.perf_counter()
            while any(home.glob("agent.db.outbox/*/*/*")):
                await asyncio.sleep(0.002)
            samples.append((seconds - ungoverned, seconds - ungoverned + time.perf_counter() - returned, trip))
    with open_store(home / "server.db") as store:
        calls = [record.body for record in search(store, Filter(kinds=("tool",)))]
    is_whole = len(calls) == TOOL_CALLS * len(samples) and not governance.dropped_events
    if not is_whole or any("disputed" in call for call in calls):
        raise SystemExit("The record does not show the work that is being measured.")
    return samples[1:]  # The first opens the connections.


def measure(repeats=REPEATS):
    """The medians of `_samples`."""
    with (
        tempfile.TemporaryDirectory() as home,
        served(home, POLICY, "--share-policy") as (near, key),
        at_a_distance(near, LATENCY) as url,
    ):
        samples = asyncio.run(_samples(url, key, Path(home), repeats))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main():
    added, recorded, trip = measure()
    print(f"Governance adds {added * 1000:.0f} ms. One round trip takes {trip * 1000:.1f} ms.")
    print(f"That is {added / trip:.2f} round trips. The target is at most {TARGET}.")
    print(f"With the wait until the server has the whole run, it would be {recorded / trip:.2f}.")
    return 0 if added / trip <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
