"""Approvals that take longer than a client waits."""

import asyncio
import json

import pytest

from openbox_governance.observe import ApprovalDecided
from openbox_governance.runtimes.mcp import adapter, tools
from openbox_governance.testing import FakeCore
from openbox_governance.testing.conformance.suite import until
from tests.runtimes.mcp.test_connection import POLICY, Wire, text


@pytest.fixture
async def wire(tmp_path):
    async with Wire().open(answer_seconds=0.05, policy=POLICY, store=tmp_path / "store.db") as wire:
        assert "has not run" in await told(wire, 1)
        yield wire


async def told(wire, id, amount=1):
    await wire.client.call(id, "pay", arguments={"amount": amount})
    answer = await wire.client.next()
    assert answer["id"] == id and answer["result"]["isError"]
    return answer["result"]["content"][0]["text"]


async def decide(wire, how, **more):
    [request] = wire.governance.approvals.pending()
    getattr(wire.governance.approvals, how)(request.id, by="li", **more)
    await asyncio.sleep(0.2)


async def test_only_a_repeat_of_the_same_call_runs_it_and_only_once(wire):
    assert "has not run" in await told(wire, 2)
    await decide(wire, "approve")
    assert await wire.is_quiet()
    assert "has not run" in await told(wire, 3, amount=True)
    await wire.client.call(4, "pay", arguments={"amount": 1})
    assert (await wire.server.answer(result=text("paid")))["params"]["arguments"] == {"amount": 1}
    assert await wire.client.next() == {"id": 4, "result": text("paid")}
    assert "has not run" in await told(wire, 5)
    assert len(wire.governance.approvals.pending()) == 2 and await wire.is_quiet()


async def test_a_repeat_hears_of_a_rejection(wire):
    await decide(wire, "reject")
    assert "not approved" in await told(wire, 2)
    assert not wire.governance.approvals.pending() and await wire.is_quiet()


async def test_a_halt_after_the_approval_stops_the_repeat(wire):
    await decide(wire, "approve")
    await wire.client.call(2, "escape")
    await wire.client.next()
    assert "halted" in await told(wire, 3) and await wire.is_quiet()


@pytest.mark.parametrize("edit", [None, {"amount": 2}])
async def test_a_freeze_after_the_approval_stops_the_repeat(wire, edit):
    await decide(wire, "approve", args=edit)
    wire.governance.freezes.add(by="li", tool="pay", reason="an incident")
    assert "an incident" in await told(wire, 2) and await wire.is_quiet()


async def test_a_repeat_is_judged_by_the_policy_of_its_own_moment(tmp_path):
    (policy := tmp_path / "p.yaml").write_text(json.dumps({"version": 1, **POLICY}))
    async with Wire().open(answer_seconds=0.05, policy=policy, store=tmp_path / "store.db") as wire:
        await told(wire, 1)
        await decide(wire, "approve")
        rules = [*POLICY["rules"], {"id": "new", "tool": "pay", "verdict": "block"}]
        policy.write_text(json.dumps({"version": 1, "rules": rules}))
        assert 'rule "new"' in await told(wire, 2) and await wire.is_quiet()
        assert [each.outcome for each in wire.governance.approvals.history()] == ["overruled"]


async def test_by_default_a_call_goes_on_waiting_until_the_client_times_out_on_one(tmp_path, monkeypatch):
    for module in (tools, adapter):
        monkeypatch.setattr(module, "ANSWER_SECONDS", 0.01)
    async with Wire().open(policy=POLICY, store=tmp_path / "store.db") as wire:
        for id, reason in enumerate(["The user left.", "McpError: MCP error -32001: Request timed out"]):
            await wire.client.call(id, "pay")
            await until(wire.governance.approvals.pending)
            await asyncio.sleep(0.1)
            assert await wire.is_quiet()
            await wire.client.send(method="notifications/cancelled", params={"requestId": id, "reason": reason})
            await until(lambda: not wire.governance.approvals.pending())
        assert "has not run" in await told(wire, 2)


async def test_a_repeat_runs_the_approvers_edit(wire):
    await decide(wire, "approve", args={"amount": 2})
    await wire.client.call(2, "pay", arguments={"amount": 1})
    assert (await wire.server.next())["params"]["arguments"] == {"amount": 2}


async def test_a_call_that_is_never_repeated_is_recorded_as_not_run():
    with FakeCore() as core:
        core.on(tool="pay").approve(on_poll=15)
        options = core.options | {"approval_poll_interval_seconds": 0.02}
        async with Wire().open(answer_seconds=0.05, **options) as wire:
            decided = []
            wire.governance.subscribe(decided.append, [ApprovalDecided])
            await told(wire, 1)
            await until(lambda: decided)
            assert await wire.is_quiet()
        assert core.find(event="ActivityCompleted")[0]["metadata"]["outcome"] == "not run"


async def test_an_approval_that_no_repeat_uses_lapses(wire, monkeypatch):
    monkeypatch.setattr(tools, "REPEAT_SECONDS", 0.01)
    await decide(wire, "approve")
    assert "has not run" in await told(wire, 2)
    await until(wire.governance.approvals.pending)
    assert await wire.is_quiet()
