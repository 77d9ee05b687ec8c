import asyncio
import threading
from concurrent.futures import Future

import pytest

from openbox_governance.blocking import block_on, settled, would_stall_event_loop


def test_a_blocking_caller_waits_without_an_event_loop():
    future = Future()
    assert not block_on(settled(future, 0.001))
    threading.Timer(0.01, future.set_result, [1]).start()
    assert block_on(settled(future))


def test_code_that_needs_an_event_loop_is_an_error():
    with pytest.raises(RuntimeError, match="async with"):
        block_on(asyncio.sleep(0))


async def test_only_a_blocking_wait_on_a_loop_thread_would_stall_it():
    async def ask():
        return would_stall_event_loop()

    assert block_on(ask())
    assert not await ask()
    assert not await asyncio.to_thread(block_on, ask())


def test_a_future_outlives_a_waiter_that_gave_up_and_its_loop(caplog):
    future = Future()
    assert not asyncio.run(settled(future, 0.001))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(settled(future), 0.001))
    future.set_result(1)
    assert not caplog.records
