"""Runs in a row, with the memory, threads and open files that they leave. Linux only.

python benchmarks/soak.py [COUNT]
"""

import argparse
import asyncio
import gc
import os
import tempfile
from pathlib import Path

from openbox_governance import Governance

POLICY = {"version": 1, "rules": [{"id": "cap", "tool": "refund", "when": "args.amount > 100", "verdict": "block"}]}


def report(runs: int) -> None:
    gc.collect()
    rss = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    threads, files = (len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd"))
    print(f"{runs:>9,} runs: RSS {rss:.1f} MiB, {threads} threads, {files} open files", flush=True)


async def soak(count: int, store: Path) -> None:
    first = 10_000 if count > 10_000 else count // 10
    async with Governance(policy=POLICY, store=str(store)) as governance:
        for number in range(1, count + 1):
            with governance.context(session_id=f"chat-{number}"):
                args = {"order": number, "amount": 5}
                async with governance.run_scope(f"Refund {number}"), governance.activity("refund", args) as call:
                    call.result = "done"
            if number in (first, count):
                report(number)
    print(f"{governance.dropped_events} events dropped")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(soak(parser.parse_args().count, Path(directory, "trail.db")))
