import asyncio

import pytest
from agent_rt import CancellationToken

from openbox_governance import create_openbox_agentrt, observe
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user


async def test_a_cancel_at_any_step_of_a_run_with_a_token_is_never_lost():
    governance = await create_openbox_agentrt(policy={"version": 1}, store=":memory:")
    ended, cancelled = [], 0
    governance.subscribe(ended.append, types=[observe.RunEnded])
    async with governance:
        for steps in range(3, 200):
            tools = Tools("a", "b")
            loop = governance.govern_loop(loop_of([call("a"), call("b"), "ok"], tools))
            task = asyncio.create_task(loop.run(AGENT, user(), cancellation_token=CancellationToken()))
            for _ in range(steps):
                await asyncio.sleep(0)
            ran = tools.ran
            if not task.cancel():
                break
            with pytest.raises(asyncio.CancelledError):
                await task
            cancelled += 1
            assert tools.ran == ran
    assert cancelled > 10
    assert [event.status for event in ended] == ["cancelled"] * cancelled + ["completed"]
