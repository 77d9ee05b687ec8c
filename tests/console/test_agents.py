"""The page of agents, and freezing from it."""

import pytest
from playwright.sync_api import expect

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import verify
from openbox_governance.freezes import Freezes
from openbox_governance.store import agents
from openbox_governance.store.clock import now
from tests.browsing import Visitor, main_of
from tests.console.calls import DAMAGE, POLICY, ask, call, damage, on_sqlite
from tests.serving import event


@on_sqlite
def test_an_agent_is_frozen_and_lifted_with_reasons_and_without_scripts(console, serving, store_address):
    served = serving(POLICY)
    served.new_key("unused", "agent")
    with Governance(policy={}, store=store_address, agent_name="nightly") as embedded, embedded.activity("read", {}):
        pass
    ask(served, "refund", {}, "run")
    page = console(served, "approver", "/agents", java_script_enabled=False)
    rows = [" ".join(row.split()) for row in page.locator("tbody tr").all_inner_texts()]
    assert [row.split()[:2] for row in rows[:2]] == [["agent", "Key"], ["nightly", "Embedded"]]
    assert "UTC 1 1" in rows[0] and "UTC 0 0" in rows[1] and "unused Key not frozen never 0 0" in rows[2]
    page.get_by_role("link", name="Freeze agent").click()
    page.get_by_label("Reason").fill("It pays twice.")
    page.get_by_role("button", name="Freeze").click()
    expect(page.get_by_role("status")).to_contain_text("This freeze is in force")
    assert call(served, "read", run_id="during") == "halt"
    page.goto("/agents")
    expect(page.locator(".freezes")).to_contain_text("It pays twice.")
    page.get_by_role("link", name="Lift the freeze on agent").click()
    page.get_by_label("Reason").fill("Mended, says ada@example.com")
    page.get_by_role("button", name="Lift this freeze").click()
    expect(page.get_by_role("status")).to_contain_text("Lifted by approver")
    expect(page.get_by_role("status")).to_contain_text("Mended, says <EMAIL_ADDRESS>")
    assert call(served, "read", run_id="after") == "allow"
    assert verify(served.store).ok


@on_sqlite
@pytest.mark.parametrize("width", [1280, 390])
def test_no_row_moves_while_agents_and_freezes_come_and_go(console, serving, width):
    served = serving(POLICY)
    freezes, zed = Freezes(served.store), served.new_key("zed", "agent")
    first, second = (freezes.add(by="li", tool=tool, reason="Broken.") for tool in ("wipe", "pay"))
    page = console(served, "approver", "/agents", viewport={"width": width, "height": 900})
    page.clock.install()
    page.reload()
    buttons = page.locator("tbody .button, .freezes .button")
    before = [button.bounding_box() for button in buttons.all()]
    served.new_key("aaron", "agent")
    ask(served, "refund", {}, "run", zed)
    freezes.add(by="li", agent="agent", reason="Broken.")
    freezes.add(by="li", all=True)
    freezes.lift(second.id, by="omar")
    page.clock.run_for(3000)
    expect(page.locator(f"#freeze-{second.id} .tag")).to_have_text("lifted")
    expect(page.locator(f"#freeze-{first.id} .tag")).to_have_text("in force")
    expect(page.get_by_role("status")).to_contain_text("Everything is frozen")
    expect(page.locator("tbody .tag")).to_have_text(["frozen", "frozen"])
    expect(page.get_by_role("link", name="Lift the freeze on agent")).to_be_visible()
    expect(page.get_by_role("link", name="Show new agents")).to_be_attached()
    assert [button.bounding_box() for button in buttons.all()][:-2] == before


@on_sqlite
def test_a_double_tap_is_one_success_and_a_mistake_keeps_what_was_typed(serving):
    served = serving(POLICY)
    approver, freezes = Visitor(served, "approver"), Freezes(served.store)
    call(served, "read", customer="c-7")
    for mistake in ({}, {"agent": " "}, {"context": "c-7"}, {"tool": "a,b"}, {"all": "yes", "agent": "agent"}):
        reply = approver.post("/agents/freeze", reason="Half a thought", **mistake)
        assert (reply.status_code, "Nothing was frozen" in reply.text, "Half a thought" in reply.text) == (400, 1, 1)
    assert approver.post("/agents/freeze", agent="agent").status_code == 400
    assert freezes.list() == []
    form = {"agent": "agnet", "context": " customer = c-7 \r\n\r\n", "reason": "Fraud."}
    [address] = {approver.post("/agents/freeze", **form).headers["location"] for _ in range(2)}
    assert [freeze.context for freeze in freezes.list()] == [{"customer": "c-7"}]
    assert 'has the identity "agnet". Did you mean "agent"?' in approver.read(address)
    for role, seen in {"approver": "customer=c-7", "auditor": "customer=…", "viewer": "the context …"}.items():
        words = Visitor(served, role).read(address) + Visitor(served, role).read("/agents")
        assert (seen in words, "c-7" in words, "Fraud" in words) == (True, role == "approver", role != "viewer")
    assert "It was not lifted" in approver.post(f"{address}/lift", reason="a\x00b").text
    assert {approver.post(f"{address}/lift").headers["location"] for _ in range(2)} == {address}
    assert approver.post("/agents/freezes/none/lift").status_code == 404
    assert approver.post("/agents/freeze", all="yes").is_redirect
    assert call(served, "read", run_id="any") == "halt"


def test_last_activity_is_the_agents_own_last_event_in_whichever_run(serving, jump, monkeypatch):
    served = serving(POLICY)

    def minutes_ago(find):
        with served.store.read() as tx:
            return round((now() - find(tx)) / 60e6)

    jump(-3600)
    request = ask(served, "refund", {}, "long")
    jump(-1800)
    call(served, "read", run_id="short")
    served.evaluate(event("WorkflowCompleted", "short"))
    call(served, "read", run_id="newest")
    jump(-600)
    call(served, "read", run_id="long", activity_id="again")
    jump(0)
    Approvals(served.store).reject(request, by="maria")
    Approvals(served.store).cancel("newest", by="maria")
    assert minutes_ago(lambda tx: agents.last_event(tx, "agent")) == 10
    monkeypatch.setattr(agents, "_OPEN_RUNS", 1)
    assert minutes_ago(lambda tx: agents.last_event(tx, "agent")) == 30
    assert minutes_ago(lambda tx: agents.latest_events(tx)["agent"]) == 10
    assert " 2 0 " in Visitor(served, "viewer").read("/agents") + " "


@on_sqlite
@pytest.mark.parametrize("body", [None, *DAMAGE])
def test_a_reason_is_masked_before_any_run_and_when_the_newest_is_damaged(serving, body):
    served, reason = serving(POLICY), "Ask ada@example.com"
    approver, auditor = Visitor(served, "approver"), Visitor(served, "auditor")
    if body:
        call(served, "read")
        damage(served, "run_id = 'run'", body)
        assert approver.post("/runs/stop?id=run", reason=reason).is_redirect
        assert "Reason: Ask <EMAIL_ADDRESS>" in auditor.read("/runs/timeline?id=run")
    address = approver.post("/agents/freeze", agent="agent", reason=reason).headers["location"]
    approver.post(f"{address}/lift", reason=reason)
    assert auditor.read(address).count("Ask <EMAIL_ADDRESS>") == 2


@on_sqlite
def test_a_changed_record_is_not_told_as_what_happened(serving):
    served = serving(POLICY)
    auditor, freezes = Visitor(served, "auditor"), Freezes(served.store)
    Approvals(served.store).approve(ask(served, "refund", {"amount": 600}, "run"), by="maria")
    freezes.lift(freeze_id := freezes.add(by="li", tool="wipe", reason="Broken.").id, by="maria")
    damage(served, "kind = 'tool'", "replace(body, '600', '60')")
    assert "erased or damaged" in auditor.read("/history") and "amount" not in auditor.read("/history")
    damage(served, "verdict IN ('approved', 'lifted')", "replace(body, 'maria', 'omar')")
    assert "omar" not in auditor.read("/history") + main_of(auditor.get(f"/agents/freezes/{freeze_id}"))
