import getpass
import json

import pytest
from typer.testing import CliRunner

from openbox_governance import ApprovalRejectedError, GovernanceHaltError, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, erase, run_tree, verify
from openbox_governance.cli.app import app
from openbox_governance.store.clock import now
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.serving import tool_start

POLICY = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval", "reason": "Large."}]}
ARGS = {"amount": 50, "to": "007"}


@pytest.fixture
def command(store_address):
    def run(*words, status=0):
        result = CliRunner().invoke(app, ["approvals", *words, "--store", store_address], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return run


@pytest.fixture
async def asked(store_address):
    async with OpenBoxAgentRTGovernance(policy=POLICY, store=store_address, on_approval="pause") as governance:
        tools = Tools("pay")
        loop = governance.govern_loop(loop_of([call("pay", **ARGS), "Paid."], tools))
        paused = await loop.run(AGENT, user("Pay the bill"))
        yield paused.approval_ids[0], paused.run_id, loop, tools


async def test_a_request_is_listed_edited_and_run(command, asked):
    request, run_id, loop, tools = asked
    (listed,) = command("list", "--json")
    assert {"id": request, "run_id": run_id, "tool": "pay", "args": ARGS, "reason": "Large."}.items() <= listed.items()
    assert all(text in command("list") for text in (request, "amount: 50", "Rule: ask", "Large.", "Pay the bill"))
    assert command("resumable", "--json") == []
    command("approve", request, "--set", "amount=20", "--set", "to=42")
    assert run_id in command("resumable")
    await loop.resume(AGENT, run_id)
    assert tools.calls == [("pay", {"amount": 20, "to": "42"})]
    assert f"approved by {getpass.getuser()}" in command("reject", request, status=1)


async def test_a_second_decision_loses_and_says_who_was_first(command, asked):
    request, run_id, loop, tools = asked
    command("reject", request, "--by", "finance", "--reason", "No invoice.")
    assert "rejected by finance" in command("approve", request, "--set", "amount=1", status=1)
    with pytest.raises(ApprovalRejectedError, match="No invoice"):
        await loop.resume(AGENT, run_id)
    assert tools.calls == []


async def test_misuse_decides_nothing(command, asked):
    for words in (
        "--set amout=20", "--set amount", "--set amount=lots", "--set amount=NaN", "--set amount=1e999", "--args []",
        "--args {} --set amount=1", "--for 1h", "--grant rule", "--grant all", "--grant rule --for soon", "--by=",
    ):  # fmt: skip
        command("approve", asked[0], *words.split(), status=2)
    command("grant", "--rule", "ask", status=2)
    command("grant", "--tool", "pay", "--for", "1h", status=2)
    assert (len(command("list", "--json")), command("grants", "--json")) == (1, [])


async def test_a_grant_lets_calls_run_until_it_is_revoked(command, asked):
    request, _, loop, tools = asked
    command("cancel", request)
    assert "No request" in command("list")
    given = command("grant", "--tool", "pay", "--args", json.dumps(ARGS), "--for", "1h30m", "--json")
    await loop.run(AGENT, user())
    assert (tools.ran, given["id"] in command("grants")) == (["pay"], True)
    command("revoke", given["id"])
    command("revoke", given["id"], status=1)
    command("approve", *(await loop.run(AGENT, user())).approval_ids, "--grant", "rule", "--for", "1h")
    assert (tools.ran, [grant["rule_id"] for grant in command("grants", "--json")]) == (["pay"], ["ask"])
    assert "in one session" in command("grant", "--rule", "ask", "--session", "night")


async def test_part_of_an_id_decides_nothing_and_the_way_out_is_named(command, asked):
    assert "Give its whole id" in command("approve", asked[0][:8], status=1)
    assert len(command("list", "--json")) == 1


def test_the_list_is_paged_by_a_cursor_that_outlives_its_request(command, serving, store, monkeypatch):
    served = serving(POLICY)
    with monkeypatch.context() as patch:
        moment = now()
        patch.setattr("openbox_governance.engine.approval_gate.now", lambda: moment)  # so that the ids break the tie
        for number in range(5):
            served.evaluate(tool_start("pay", run_id=f"run {number}"))
    desk = Approvals(store)
    ids = [request.id for request in desk.pending()]
    assert f"--after {ids[1]}" in command("list", "--limit", "2") and "--after" not in command("list", "--limit", "5")
    desk.reject(ids[1], by="maria")
    assert (desk.find(ids[1]), desk.find(ids[2]).id, desk.find("\0")) == (None, ids[2], None)
    assert [request.id for request in desk.pending(limit=2, after=ids[1])] == ids[2:4]
    assert [request["id"] for request in command("list", "--after", ids[1], "--json")] == ids[2:]
    page = served.get("/api/v1/approvals", params={"limit": 2, "after": ids[1]})
    assert [request["id"] for request in page.json()] == ids[2:4]
    assert served.get("/api/v1/approvals", params={"limit": 10**30, "after": ids[4]}).json() == []
    for wrong in ({"limit": 0}, {"limit": "few"}, {"after": "unknown"}):
        assert served.get("/api/v1/approvals", params=wrong).status_code == 400
    assert "start again from the first page" in command("list", "--after", "unknown", status=2)
    with pytest.raises(ValueError, match="1 or more"):
        desk.pending(limit=0)


@pytest.mark.parametrize("own_store", ["lost", "kept"])
async def test_cancelling_on_the_server_ends_a_run_that_was_saved_elsewhere(command, serving, store, own_store):
    served, tools = serving(POLICY), Tools("pay")
    async with OpenBoxAgentRTGovernance(**served.options, store="own.db", on_approval="pause") as governance:
        loop = governance.govern_loop(loop_of([call("pay", **ARGS), "Paid."], tools))
        with governance.context(customer=42):
            paused = await loop.run(AGENT, user("Pay the bill"))
        command("cancel", paused.run_id, "--by", "maria")
        if own_store == "kept":
            assert [run.run_id for run in governance.approvals.resumable()] == [paused.run_id]
            with pytest.raises(GovernanceHaltError, match=r"Stopped by maria|already ended"):
                await loop.resume(AGENT, paused.run_id)
            assert governance.approvals.resumable() == []
    tree = run_tree(store, paused.run_id)
    assert (tree.run.status, tools.calls) == ("cancelled", [])
    assert [step.outcome for step in tree.children if step.kind == "tool"] == ["not run"]
    erased = erase(store, Filter(context={"customer": 42}), by="maria")
    assert erased.records and not erased.open_runs and verify(store).ok
