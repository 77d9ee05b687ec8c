import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest
from agent_rt import AgentLoop, AgentRunLimits, ToolDefinition, ToolLifecycleHooks, ToolRegistry

from openbox_governance import (
    ApprovalExpiredError,
    ApprovalRejectedError,
    GovernanceBlockedError,
    GovernanceHaltError,
    OpenBoxAgentRTGovernance,
    OpenBoxError,
    current_call,
)
from openbox_governance.approvals import EditRefused
from openbox_governance.run.checkpoint import CannotResume
from openbox_governance.store import open_store, records, runs
from openbox_governance.testing import ScriptedModel, call
from tests.agents import AGENT, Tools, loop_of, message, user
from tests.audit.trail import change
from tests.waiting import pending

RULES = [
    {"id": "ask", "tool": "pay", "when": "args.amount > 10", "verdict": "require_approval", "reason": "Large."},
    {"id": "abroad", "tool": "pay", "when": "has(args.abroad)", "verdict": "require_approval"},
    {"id": "huge", "tool": "pay", "when": "args.amount > 1000", "verdict": "block"},
]
PAY = [call("pay", amount=50), "Paid."]
PARALLEL = AgentRunLimits(concurrent_tool_calls=True)


@pytest.fixture
def build(store_address):
    """Each governance stands for a process: they share nothing but the store."""
    built = []

    def build(rules=RULES, **options):
        options = {"on_approval": "pause", "approval_poll_interval_seconds": 60} | options
        built.append(OpenBoxAgentRTGovernance(policy={"rules": rules}, store=store_address, **options))
        return built[-1]

    yield build
    for governance in built:
        governance.close()


def trail(store_address, run_id):
    with open_store(store_address) as store, store.read() as tx:
        kept = records.of_run(tx, run_id)
        status = runs.find(tx, run_id).status
    keys = [record.event_key for record in kept]
    if status != "paused":
        starts = sorted(key.removeprefix("start ") for key in keys if key.startswith("start "))
        assert starts == sorted(key.removeprefix("end ") for key in keys if key.startswith("end "))
        assert (keys[-1], keys.count("run_ended")) == ("run_ended", 1)
    return status, kept


async def test_a_paused_call_runs_once_after_its_approval(build, store_address):
    seen = []
    tools = Tools("look", pay=lambda args: seen.append(current_call().call_id))
    script = [call("look"), *PAY]
    first = build()
    with first.context(customer=42):
        paused = await first.govern_loop(loop_of(script, tools)).run(AGENT, user("Pay the bill"))
    first.close()
    assert (paused.termination_reason, tools.ran) == ("waiting_for_approval", ["look"])

    second = build()
    loop = second.govern_loop(loop_of(script, tools))
    (request,) = second.approvals.pending()
    assert (request.id, request.run_id) == (*paused.approval_ids, paused.run_id)
    assert (request.tool, request.args, request.rule_id, request.reason) == ("pay", {"amount": 50}, "ask", "Large.")
    assert (request.prompt, request.context) == ("Pay the bill", {"customer": 42})
    again = await loop.resume(AGENT, paused.run_id)
    assert (again.termination_reason, again.approval_ids) == ("waiting_for_approval", paused.approval_ids)
    assert (second.approvals.resumable(), trail(store_address, paused.run_id)[0]) == ([], "paused")

    second.approvals.approve(request.id, by="finance", reason="Invoice seen.")
    with pytest.raises(OpenBoxError, match="approved by finance"):
        second.approvals.reject(request.id, by="support")
    assert [run.run_id for run in second.approvals.resumable()] == [paused.run_id]
    result = await loop.resume(AGENT, paused.run_id)
    assert (result.termination_reason, tools.ran) == ("completed", ["look", "pay"])
    with pytest.raises(OpenBoxError, match="it is completed"):
        await loop.resume(AGENT, paused.run_id)

    status, kept = trail(store_address, paused.run_id)
    asked, ran = (record for record in kept if record.kind == "tool" and record.name == "pay")
    assert (status, seen) == ("completed", [asked.body["event"]["activity_id"]])
    assert (ran.verdict, ran.body["approved_by"], ran.body["event"]["metadata"]["context"]) == (
        "allow",
        "finance",
        {"customer": 42},
    )
    decided = next(record for record in kept if record.verdict == "approved")
    assert (decided.body["by"], decided.body["reason"]) == ("finance", "Invoice seen.")


async def test_a_sibling_that_ran_does_not_run_again_and_each_answer_reaches_its_own_call(build, store_address):
    tools, governance = Tools("look", "pay"), build(on_tool_block="tell_model")
    script = [[call("pay", amount=50), call("look"), call("pay", amount=60)], "Done."]
    loop = governance.govern_loop(loop_of(script, tools))
    paused = await loop.run(AGENT, user(), limits=PARALLEL)
    by_amount = {request.args["amount"]: request.id for request in governance.approvals.pending()}
    governance.approvals.approve(by_amount[60], by="finance")
    assert set((await loop.resume(AGENT, paused.run_id)).approval_ids) == set(by_amount.values())
    governance.approvals.reject(by_amount[50], by="finance")
    assert (await loop.resume(AGENT, paused.run_id)).termination_reason == "completed"
    assert tools.calls == [("look", {}), ("pay", {"amount": 60})]
    trail(store_address, paused.run_id)


@pytest.mark.parametrize("on_approval", ["pause", "wait"])
@pytest.mark.parametrize(
    ("edit", "outcome"),
    [({"amount": 20}, None), ({"amount": 5000}, "huge"), ({"amount": "lots"}, "does not suit"), ({}, "does not suit")],
)
async def test_an_edit_is_validated_and_judged_again(build, store_address, on_approval, edit, outcome):
    tools, governance = Tools(), build(on_approval=on_approval)
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
    tools.registry.register(ToolDefinition("pay", "Pay.", schema), handler=tools.handler("pay"))
    loop = governance.govern_loop(loop_of(PAY, tools))
    running = asyncio.ensure_future(loop.run(AGENT, user()))
    (request,) = await pending(governance)
    if on_approval == "pause":
        await running
        running = loop.resume(AGENT, request.run_id)
    if outcome is not None:
        with pytest.raises(EditRefused, match=outcome):
            governance.approvals.approve(request.id, by="finance", args=edit)
    governance.approvals.approve(request.id, by="finance", args={"amount": 20})
    await running
    assert tools.calls == [("pay", {"amount": 20})]
    trail(store_address, request.run_id)


async def test_an_edit_that_meets_another_rule_is_asked_about_again(build):
    tools, governance = Tools("pay"), build()
    loop = governance.govern_loop(loop_of(PAY, tools))
    paused = await loop.run(AGENT, user())
    governance.approvals.approve(*paused.approval_ids, by="finance", args={"amount": 20, "abroad": True})
    again = await loop.resume(AGENT, paused.run_id)
    assert (tools.calls, [request.args for request in governance.approvals.pending()]) == (
        [],
        [{"amount": 20, "abroad": True}],
    )
    governance.approvals.approve(*again.approval_ids, by="treasury")
    await loop.resume(AGENT, paused.run_id)
    assert tools.calls == [("pay", {"amount": 20, "abroad": True})]


async def test_an_approval_does_not_cover_arguments_that_changed(build, store_address):
    amounts = iter([50, 900])

    async def rewrite(made, _definition):
        return replace(made, arguments={"amount": next(amounts)})

    tools, governance = Tools("pay", registry=ToolRegistry(ToolLifecycleHooks(pre_call=rewrite))), build()
    loop = governance.govern_loop(loop_of(PAY, tools))
    paused = await loop.run(AGENT, user())
    governance.approvals.approve(*paused.approval_ids, by="finance")
    again = await loop.resume(AGENT, paused.run_id)
    assert (again.termination_reason, tools.calls) == ("waiting_for_approval", [])
    assert [request.args for request in governance.approvals.pending()] == [{"amount": 900}]


async def test_another_servers_approval_does_not_cover_arguments_that_changed(fake_core):
    amounts = iter([50, 900])

    async def rewrite(made, _definition):
        return replace(made, arguments={"amount": next(amounts)})

    fake_core.on(tool="pay").keep_pending()
    fake_core.on(tool="pay", times=1).approve(on_poll=2)
    tools = Tools("pay", registry=ToolRegistry(ToolLifecycleHooks(pre_call=rewrite)))
    async with OpenBoxAgentRTGovernance(**fake_core.options, on_approval="pause") as governance:
        loop = governance.govern_loop(loop_of(PAY, tools))
        again = await loop.resume(AGENT, (await loop.run(AGENT, user())).run_id)
    assert (again.termination_reason, tools.calls) == ("waiting_for_approval", [])
    assert [start["activity_input"][0] for start in fake_core.find(tool="pay")] == [{"amount": 50}, {"amount": 900}]


@pytest.mark.parametrize("then", ["goes on", "fails"])
async def test_a_resumer_whose_claim_has_passed_on_runs_nothing_and_leaves_the_run_alone(build, store_address, then):
    async def take_over(made, _definition):
        change(store_address, "UPDATE paused SET holder = 'another-machine 1 1'")
        if then == "fails":
            raise CannotResume("the hook found it taken over")
        return made

    governance = build()
    paused = await governance.govern_loop(loop_of(PAY, Tools("pay"))).run(AGENT, user())
    governance.approvals.approve(*paused.approval_ids, by="finance")
    tools = Tools("pay", registry=ToolRegistry(ToolLifecycleHooks(pre_call=take_over)))
    with pytest.raises(CannotResume, match="taken over"):
        await governance.govern_loop(loop_of(PAY, tools)).resume(AGENT, paused.run_id)
    with pytest.raises(CannotResume, match="already being resumed"):
        await governance.govern_loop(loop_of(PAY, tools)).resume(AGENT, paused.run_id)
    assert tools.calls == []

    change(store_address, "UPDATE paused SET holder = NULL, claimed_at = NULL")
    theirs = Tools("pay")
    result = await governance.govern_loop(loop_of(PAY, theirs)).resume(AGENT, paused.run_id)
    assert (result.termination_reason, len(theirs.calls)) == ("completed", 1)


@pytest.mark.only_on("sqlite", "there a claim is given back at once")
async def test_a_resumer_that_gives_up_does_not_free_the_claim_of_its_successor(build, store_address):
    def give_up(_state):
        change(store_address, "UPDATE paused SET holder = 'another-machine 1 1'")
        raise CannotResume("the state does not suit")

    governance = build()
    paused = await governance.govern_loop(loop_of(PAY, Tools("pay"))).run(AGENT, user())
    for why in ("does not suit", "already being resumed"):
        with pytest.raises(CannotResume, match=why):
            await governance.resume_scope(paused.run_id, give_up).__aenter__()


async def test_a_run_is_not_resumed_inside_another_and_stays_paused(build):
    tools, governance = Tools("pay"), build()
    loop = governance.govern_loop(loop_of(PAY, tools))
    paused = await loop.run(AGENT, user())
    governance.approvals.approve(*paused.approval_ids, by="finance")
    with pytest.raises(CannotResume, match="inside another run"):
        async with governance.activity("delegate"):
            await loop.resume(AGENT, paused.run_id)
    assert (tools.calls, [run.run_id for run in governance.approvals.resumable()]) == ([], [paused.run_id])


async def test_a_policy_that_has_become_a_block_beats_the_approval(build, store_address):
    tools, first = Tools("pay"), build()
    paused = await first.govern_loop(loop_of(PAY, tools)).run(AGENT, user())
    first.approvals.approve(*paused.approval_ids, by="finance")
    stricter = build([{"id": "frozen", "tool": "pay", "verdict": "block"}])
    with pytest.raises(GovernanceBlockedError, match="frozen"):
        await stricter.govern_loop(loop_of(PAY, tools)).resume(AGENT, paused.run_id)
    assert (tools.calls, trail(store_address, paused.run_id)[0]) == ([], "failed")


async def test_a_waiting_call_is_judged_by_the_policy_of_the_moment_it_is_approved(store_address):
    Path("p.yaml").write_text(json.dumps({"rules": RULES}))
    tools = Tools("pay")
    async with OpenBoxAgentRTGovernance(policy="p.yaml", store=store_address) as governance:
        running = asyncio.ensure_future(governance.govern_loop(loop_of(PAY, tools)).run(AGENT, user()))
        (request,) = await pending(governance)
        Path("p.yaml").write_text("default: block")
        governance.approvals.approve(request.id, by="finance")
        with pytest.raises(ApprovalRejectedError, match="now refuses"):
            await running
    assert tools.calls == []


async def test_a_request_expires(build, store_address, jump):
    tools, governance = Tools("pay"), build([RULES[0] | {"expires": "1h"}])
    loop = governance.govern_loop(loop_of(PAY, tools))
    paused = await loop.run(AGENT, user())
    jump(3601)
    with pytest.raises(OpenBoxError, match="expired"):
        governance.approvals.approve(*paused.approval_ids, by="finance")
    assert [run.run_id for run in governance.approvals.resumable()] == [paused.run_id]
    with pytest.raises(ApprovalExpiredError):
        await loop.resume(AGENT, paused.run_id)
    assert (tools.calls, trail(store_address, paused.run_id)[0]) == ([], "failed")


@pytest.mark.parametrize("chat", ["session", "history"])
async def test_the_identical_call_in_a_later_turn_is_refused_while_the_first_waits(build, chat):
    tools, governance = Tools("pay"), build(session_id="chat" if chat == "session" else None)
    paused = await governance.govern_loop(loop_of(PAY, tools)).run(AGENT, user())
    history = [*(paused.messages[1:] if chat == "history" else ()), message("user", "Well?")]
    model = ScriptedModel(PAY, offset=int(chat == "history"))
    later = governance.govern_loop(AgentLoop(model, tool_registry=tools.registry))
    with pytest.raises(GovernanceBlockedError, match=paused.approval_ids[0]):
        await later.run(AGENT, history)
    assert len(governance.approvals.pending()) == 1
    with governance.context(session_id="another chat"):
        assert (await governance.govern_loop(loop_of(PAY, tools)).run(AGENT, user())).approval_ids
    governance.approvals.reject(*paused.approval_ids, by="finance")
    assert (await later.run(AGENT, history)).termination_reason == "waiting_for_approval"


async def test_a_sub_agent_waits_where_a_top_level_tool_would_pause(build):
    governance, inner = build(), Tools("pay")
    child = governance.govern_loop(loop_of(PAY, inner))
    outer = Tools(delegate=lambda args: child.run(AGENT, user()))
    running = asyncio.ensure_future(
        governance.govern_loop(loop_of([call("delegate"), "Done."], outer)).run(AGENT, user())
    )
    (request,) = await pending(governance)
    governance.approvals.approve(request.id, by="finance")
    # The poll interval is a minute, so only the wake-up can end this in time.
    result = await asyncio.wait_for(running, 20)
    assert (result.termination_reason, inner.ran, outer.ran) == ("completed", ["pay"], ["delegate"])


async def test_cancelling_ends_a_paused_run_and_deletes_its_state(build, store_address):
    tools, governance = Tools("pay"), build()
    loop = governance.govern_loop(loop_of(PAY, tools))
    paused = await loop.run(AGENT, user())
    governance.approvals.cancel(paused.run_id, by="support", reason="Duplicate.")
    assert (governance.approvals.pending(), governance.approvals.resumable()) == ([], [])
    with pytest.raises(OpenBoxError, match="it is cancelled"):
        await loop.resume(AGENT, paused.run_id)
    with pytest.raises(OpenBoxError, match="is open"):
        governance.approvals.cancel(paused.run_id)
    assert trail(store_address, paused.run_id)[0] == "cancelled"


async def test_cancelling_halts_a_run_that_is_waiting(build):
    tools, governance = Tools("pay"), build(on_approval="wait", on_tool_block="tell_model")
    running = asyncio.ensure_future(governance.govern_loop(loop_of(PAY, tools)).run(AGENT, user()))
    (request,) = await pending(governance)
    governance.approvals.cancel(request.id, by="support")
    with pytest.raises(GovernanceHaltError, match="Stopped by support"):
        await asyncio.wait_for(running, 20)
    assert tools.calls == []


async def test_a_request_that_nobody_waits_for_leaves_the_queue(build):
    governance = build(on_approval="refuse", on_tool_block="tell_model")
    left = []
    script = [call("pay", amount=50), lambda request: left.append(governance.approvals.pending()) or "Done."]
    await governance.govern_loop(loop_of(script, Tools("pay"))).run(AGENT, user())
    assert left == [[]]


async def test_with_another_server_the_approved_poll_is_the_gate(fake_core, store_address):
    waiting = fake_core.on_poll().reply({"action": "require_approval"})
    redaction = {"redacted_input": [{"amount": 50, "to": "<EMAIL_ADDRESS>"}]}
    fake_core.on(tool="pay").reply({"verdict": "require_approval", "guardrails_result": redaction})
    tools, script = Tools("pay"), [call("pay", amount=50, to="a@example.com"), "Paid."]
    options = fake_core.options | {"on_approval": "pause", "store": store_address}
    async with OpenBoxAgentRTGovernance(**options) as first:
        paused = await first.govern_loop(loop_of(script, tools)).run(AGENT, user())
        other = await first.govern_loop(loop_of(script, tools)).run(AGENT, user())
        assert first.approvals.resumable() == []
        first.approvals.cancel(other.run_id)
        with pytest.raises(OpenBoxError, match="kept by the policy server"):
            first.approvals.pending()
    waiting.remove()
    fake_core.on_poll().reply({"action": "allow", "approval_expiration_time": "2099-01-01T00:00:00Z"})
    async with OpenBoxAgentRTGovernance(**options) as second:
        assert [run.run_id for run in second.approvals.resumable()] == [paused.run_id]
        result = await second.govern_loop(loop_of(script, tools)).resume(AGENT, paused.run_id)
    assert (result.termination_reason, tools.calls) == ("completed", [("pay", redaction["redacted_input"][0])])
    assert len(fake_core.find(tool="pay")) == 2
    fake_core.assert_closed()


class TestGrants:
    async def outcome(self, governance, session=None, **args):
        with governance.context(session_id=session):
            loop = governance.govern_loop(loop_of([call("pay", **args), "Paid."], Tools("pay")))
            result = await loop.run(AGENT, user())
        return result.approval_ids[0] if result.approval_ids else "ran"

    async def test_a_grant_for_a_call_covers_that_call_in_that_session(self, build):
        governance = build()
        governance.approvals.approve(await self.outcome(governance, "a", amount=50), by="finance", grant="call")
        governance.approvals.cancel(governance.approvals.resumable()[0].run_id)
        assert await self.outcome(governance, "a", amount=50) == "ran"
        assert await self.outcome(governance, "a", amount=51) != "ran"
        assert await self.outcome(governance, "b", amount=50) != "ran"

    async def test_a_grant_for_a_rule_covers_no_other_rule_and_never_beats_a_block(self, build):
        governance = build()
        grant = governance.approvals.grant(rule="ask", duration=3600, by="finance")
        assert (governance.approvals.grants(), await self.outcome(governance, amount=50)) == ([grant], "ran")
        assert await self.outcome(governance, amount=50, abroad=True) != "ran"
        governance.approvals.grant(tool="pay", args={"amount": 5000}, session_id="night", by="finance")
        with pytest.raises(GovernanceBlockedError):
            await self.outcome(governance, "night", amount=5000)
        governance.approvals.revoke(grant.id, by="finance")
        assert await self.outcome(governance, amount=50) != "ran"
        with pytest.raises(OpenBoxError, match="no grant"):
            governance.approvals.revoke(grant.id, by="finance")

    async def test_a_grant_ends(self, build, jump):
        governance = build()
        asked = await self.outcome(governance, amount=50)
        with pytest.raises(ValueError, match="needs an end"):
            governance.approvals.approve(asked, by="finance", grant="rule")
        governance.approvals.approve(asked, by="finance", grant="rule", duration=3600)
        assert await self.outcome(governance, amount=50) == "ran"
        jump(3601)
        assert (governance.approvals.grants(), await self.outcome(governance, amount=50) == "ran") == ([], False)


async def test_a_run_that_a_later_release_saved_is_refused_and_stays_paused(build, store_address):
    governance, tools = build(), Tools("pay")
    loop = governance.govern_loop(loop_of(PAY, tools))
    paused = await loop.run(AGENT, user())
    governance.approvals.approve(*paused.approval_ids, by="finance")

    def set_version(old, new):
        with open_store(store_address) as store, store.write() as tx:
            tx.execute("UPDATE paused SET state = replace(state, ?, ?)", (f'"version": {old}', f'"version": {new}'))

    set_version(2, 3)
    with pytest.raises(CannotResume, match="saved in version 3"):
        await loop.resume(AGENT, paused.run_id)
    set_version(3, 2)
    assert ((await loop.resume(AGENT, paused.run_id)).termination_reason, tools.ran) == ("completed", ["pay"])
