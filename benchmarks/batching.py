"""What asking our own server adds to a run, in round trips, with the processing on both sides.

The run is that of `round_trips`. With `--tokens` the budget counts tokens, which makes each model's reply a gate too.
"""

import asyncio
import statistics
import sys
import tempfile

import httpx

from benchmarks.distance import at_a_distance
from benchmarks.round_trips import LATENCY, build_loop, time_round_trip, time_run
from benchmarks.served import served
from openbox_governance import create_openbox_agentrt

TARGET = 22
REPEATS = 7
POLICY = """
version: 1
rules:
  - {id: far, tool: lookup, when: args.n > 100, verdict: block}
  - {id: negative, tool: lookup, when: args.n < 0, verdict: require_approval}
budgets: {%s}
redact:
  - {find: [email], in: [prompt]}
"""


async def _samples(url, key, repeats):
    plain, samples = build_loop(), []
    async with (
        await create_openbox_agentrt(api_url=url, api_key=key) as governance,
        httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as http,
    ):
        governed = governance.govern_loop(plain)
        for _ in range(repeats + 1):
            trip = statistics.median([await time_round_trip(http) for _ in range(5)])
            samples.append((await time_run(governed) - await time_run(plain), trip))
    if governance.dropped_events:
        raise SystemExit("Events were dropped, so the run did not do the work that is being measured.")
    return samples[1:]  # The first opens the connections.


def measure(repeats=REPEATS, budget="tool_calls: 50"):
    """The seconds added to a run, and those of one event sent by a bare HTTP client. Each is a median."""
    with (
        tempfile.TemporaryDirectory() as home,
        served(home, POLICY % budget) as (near, key),
        at_a_distance(near, LATENCY) as url,
    ):
        samples = asyncio.run(_samples(url, key, repeats))
    added, trip = (statistics.median(column) for column in zip(*samples, strict=True))
    return added, trip


def main(*flags):
    added, trip = measure(budget="tokens: 1000000") if "--tokens" in flags else measure()
    print(f"Governance adds {added * 1000:.0f} ms. One round trip takes {trip * 1000:.1f} ms.")
    print(f"That is {added / trip:.1f} round trips. The target is at most {TARGET}.")
    return 0 if added / trip <= TARGET or "--tokens" in flags else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
