import asyncio

import pytest

from openbox_governance import GovernanceBlockedError, create_openbox_agentrt
from openbox_governance.audit import verify
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user

POLICY = {
    "rules": [
        {"id": "ask", "tool": "refund", "verdict": "require_approval"},
        {"id": "leak", "tool": "send", "after": "read", "verdict": "block"},
    ],
    "redact": [{"find": ["email"], "in": ["tool_result"]}],
}


async def test_output_is_screened_and_earlier_calls_count(serving):
    served, tools = serving(POLICY), Tools("send", read=lambda _: "ada@example.com")
    loop = loop_of([call("send"), call("read"), call("send"), "Done."], tools)
    async with await create_openbox_agentrt(**served.options) as governance:
        with pytest.raises(GovernanceBlockedError) as refusal:
            await governance.govern_loop(loop).run(AGENT, user())
    assert (tools.ran, refusal.value.rule_id) == (["send", "read"], "leak")
    seen = str(loop.provider.requests[-1])
    assert "<EMAIL_ADDRESS>" in seen and "ada@" not in seen and verify(served.store).ok


async def test_the_edited_call_is_what_runs(serving):
    served, tools = serving(POLICY), Tools("refund")
    async with await create_openbox_agentrt(**served.options) as governance:
        loop = governance.govern_loop(loop_of([call("refund", amount=500), "Done."], tools))
        running = asyncio.ensure_future(loop.run(AGENT, user()))
        request = await asyncio.to_thread(served.waiting)
        assert tools.calls == []
        served.post(f"/api/v1/approvals/{request['id']}/approve", json={"args": {"amount": 50}})
        await running
    assert tools.calls == [("refund", {"amount": 50})]


async def test_a_paused_run_resumes_after_a_yes_and_not_before(serving):
    served, tools = serving(POLICY), Tools("refund")
    async with await create_openbox_agentrt(**served.options, on_approval="pause") as governance:
        loop = governance.govern_loop(loop_of([call("refund", amount=500), "Done."], tools))
        paused = await loop.run(AGENT, user())
        assert (await loop.resume(AGENT, paused.run_id)).termination_reason == "waiting_for_approval"
        assert tools.calls == []
        served.post(f"/api/v1/approvals/{served.waiting()['id']}/approve")
        await loop.resume(AGENT, paused.run_id)
    assert tools.calls == [("refund", {"amount": 500})]
    assert served.get(f"/api/v1/runs/{paused.run_id}").json()["run"]["status"] == "completed"
