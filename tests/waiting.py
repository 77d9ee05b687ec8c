"""Waiting, on an event loop, for calls to reach their approver."""

import asyncio


async def pending(governance, count=1):
    """The requests for approval, once there are `count` of them."""
    async with asyncio.timeout(20):
        while len(waiting := governance.approvals.pending()) < count:
            await asyncio.sleep(0.005)
    return waiting
