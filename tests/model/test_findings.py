"""Faults that the model test has found, each as a plain test."""

import asyncio
import json

import pytest

from openbox_governance import ApprovalRejectedError, Governance, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.approvals import Approvals, NotQualified
from openbox_governance.runtimes import Paused
from tests.authoring.recording import command

BIG = {"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "require_approval"}
DAILY = {"id": "daily", "tool": "pay", "limit": {"sum": "args.amount", "max": 200}, "verdict": "require_approval"}

pytestmark = pytest.mark.only_on("sqlite", "the model test runs on both")


@pytest.fixture
def desk(store):
    return Approvals(store)


@pytest.fixture
def replay_changes(store_address, tmp_path):
    def changes(policy):
        (tmp_path / "same.yaml").write_text(json.dumps(policy))
        return command("policy", "replay", "same.yaml", "--store", store_address, "--json").json()["calls"]

    return changes


async def pay(governance, amount):
    async with governance.activity("pay", {"amount": amount}) as call:
        return call.args["amount"]


async def request_of(call, desk):
    async with asyncio.timeout(20):
        while not (waiting := desk.pending()):
            assert not call.done(), f"nobody was asked: {call}"
            await asyncio.sleep(0.005)
    return waiting[0]


async def test_a_grant_that_is_revoked_during_the_wait_no_longer_answers_for_its_rule(judged_by, desk):
    grant = desk.grant(by="ann", rule="big", duration=3600)
    async with Governance(**judged_by({"rules": [BIG, DAILY]})) as governance:
        call = asyncio.create_task(pay(governance, 400))
        first = await request_of(call, desk)
        desk.revoke(grant.id, by="ann")
        desk.approve(first.id, by="treasurer")
        second = await request_of(call, desk)
        desk.approve(second.id, by="finance")
        assert (first.rule_id, second.rule_id, await call) == ("daily", "big", 400)


async def test_an_edit_voids_a_yes_that_was_given_for_other_arguments(judged_by, desk):
    async with Governance(**judged_by({"rules": [BIG, DAILY]})) as governance:
        call = asyncio.create_task(pay(governance, 150))
        first = await request_of(call, desk)
        await pay(governance, 100)
        desk.approve(first.id, by="finance")
        second = await request_of(call, desk)
        desk.approve(second.id, by="treasurer", args={"amount": 9000})
        third = await request_of(call, desk)
        assert (second.rule_id, third.rule_id, third.args) == ("daily", "big", {"amount": 9000})
        desk.reject(third.id, by="finance")
        with pytest.raises(ApprovalRejectedError):
            await call


async def test_a_halt_that_overrules_an_approval_is_raised_and_never_told(judged_by, desk, replay_changes):
    policy = {"rules": [BIG], "budgets": {"tool_calls": 1}}
    async with Governance(**judged_by(policy), on_tool_block="tell_model") as governance:
        with pytest.raises(GovernanceHaltError) as raised:
            async with governance.run_scope():
                call = asyncio.create_task(pay(governance, 150))
                request = await request_of(call, desk)
                await pay(governance, 5)
                desk.approve(request.id, by="finance")
                await call
    assert (raised.value.rule_id, raised.value.told) == ("budgets.tool_calls", False)
    assert replay_changes(policy) == []


async def test_replay_takes_no_stop_by_a_person_for_a_change_of_verdict(judged_by, desk, replay_changes):
    async with Governance(**judged_by({"rules": [BIG]})) as governance:
        with pytest.raises(GovernanceHaltError, match="Stopped by ann"):
            async with governance.run_scope("Pay.") as run:
                desk.cancel(run.run_id, by="ann")
                await pay(governance, 5)
    assert replay_changes({"rules": [BIG]}) == []


@pytest.mark.parametrize("why", ["an edit took the call under the rule's bound", "its tool is frozen"])
async def test_a_request_follows_its_approvers_even_while_its_rule_would_not_ask(
    why, store_address, tmp_path, monkeypatch
):
    monkeypatch.setattr("openbox_governance.engine.policies.STILL_SECONDS", 0)

    def write(*finance, **more):
        rule = BIG | {"approvers": {"from": "finance", "count": 2, **more}}
        (tmp_path / "next").write_text(json.dumps({"groups": {"finance": finance}, "rules": [rule]}))
        return (tmp_path / "next").replace(tmp_path / "openbox.yaml")

    async with Governance(policy=write("ann", "bob"), store=store_address) as governance:
        desk, call = governance.approvals, asyncio.create_task(pay(governance, 150))
        request, args = await request_of(call, desk), {"amount": 50 if "edit" in why else 150}
        desk.approve(request.id, by="ann", args=args)
        freeze = governance.freezes.add(tool="pay", reason="An incident.", by="ann") if "frozen" in why else None
        write("ann", "carmen", "dan", **{"not": '"dan"'})
        for person in ("bob", "dan"):
            with pytest.raises(NotQualified):
                desk.approve(request.id, by=person, args=args)
        if freeze:
            governance.freezes.lift(freeze.id, by="ann")
        desk.approve(request.id, by="carmen", args=args)
        assert await call == args["amount"]


async def test_replay_keeps_the_refusal_of_a_duplicate_call_whose_arguments_are_masked(judged_by, replay_changes):
    policy = {
        "rules": [{"id": "outside", "tool": "mail", "when": "args.to.endsWith('.org')", "verdict": "require_approval"}],
        "redact": [{"find": ["email"], "in": ["record"]}],
    }

    async def mail_and_pause():
        scope = governance.run_scope("Mail Kim.", can_pause=True)
        async with scope:
            with pytest.raises(Paused):
                async with governance.activity("mail", {"to": "kim@example.org"}, key="1"):
                    pass
            scope.pause({})

    async with Governance(**judged_by(policy), on_approval="pause") as governance:
        with governance.context(session_id="chat"):
            await mail_and_pause()
            with pytest.raises(GovernanceBlockedError, match="identical call"):
                await mail_and_pause()
    assert replay_changes(policy) == []
