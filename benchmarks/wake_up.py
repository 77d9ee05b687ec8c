"""How soon a waiting call starts after it is approved in its own process. The target is 100 ms."""

import asyncio
import statistics
import sys
import tempfile
import time

from openbox_governance import Governance
from openbox_governance.approvals import Approvals

POLICY = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
ROUNDS, TARGET_SECONDS = 100, 0.1


async def wake_up(governance: Governance, approvals: Approvals) -> float:
    """From just before `approve`, made on another thread, to the first line of the tool."""

    async def pay() -> float:
        async with governance.activity("pay"):
            return time.perf_counter()

    paying = asyncio.ensure_future(pay())
    while not (waiting := approvals.pending()):
        await asyncio.sleep(0.001)
    await asyncio.sleep(0.01)  # so that it is asleep, and its first poll does not find the answer
    decided = time.perf_counter()
    await asyncio.to_thread(approvals.approve, waiting[0].id, by="finance")
    return await paying - decided


async def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        async with Governance(policy=POLICY, store=f"{folder}/governance.db") as governance:
            times = [await wake_up(governance, governance.approvals) for _ in range(ROUNDS)]
    poll = governance.options.approval_poll_interval_seconds
    for name, seconds in (("median", statistics.median(times)), ("slowest", max(times))):
        print(f"{name} of {ROUNDS}: {seconds * 1000:.1f} ms, {seconds / poll:.4f} of the {poll:g} s poll interval")
    return int(max(times) > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
