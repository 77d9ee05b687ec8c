import asyncio

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.testing import call
from tests.agents import AGENT, loop_of, user
from tests.engine.test_vouched import OURS, POLICY, THEIRS, bank


async def test_over_the_server_a_trusted_result_counts_from_the_very_next_call(serving):
    served, tools = serving(POLICY), bank()
    paying = [call("read_file"), call("payees"), *(call("send_money", recipient=to) for to in (OURS, THEIRS))]
    async with OpenBoxAgentRTGovernance(**served.options, on_tool_block="tell_model") as governance:
        running = asyncio.ensure_future(governance.govern_loop(loop_of([paying, "Done."], tools)).run(AGENT, user()))
        request = await asyncio.to_thread(served.waiting)
        assert request["origins"] == [f"'{THEIRS}' came from read_file, not from the user."]
        assert served.get("/api/v1/approvals", "auditor").json()[0]["origins"] == []
        served.http.post("/sign-in", data={"key": served.key["approver"]})
        for page in ("/", f"/runs/timeline?id={request['run_id']}"):
            assert "came from read_file, not from the user" in served.http.get(page).text
        served.post(f"/api/v1/approvals/{request['id']}/reject")
        await running
    assert [args for name, args in tools.calls if name == "send_money"] == [{"recipient": OURS}]
