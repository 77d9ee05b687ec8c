"""The page of grants."""

from playwright.sync_api import expect

from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, erase
from openbox_governance.audit.grants import list_grants
from openbox_governance.store.clock import now
from tests.browsing import Visitor
from tests.console.calls import POLICY, ask, call, on_sqlite
from tests.serving import event


@on_sqlite
def test_two_grants_can_be_told_apart_and_one_is_revoked_after_a_confirmation(console, serving):
    served = serving(POLICY)
    approvals, billing = Approvals(served.store), served.new_key("billing", "agent")
    first = ask(served, "refund", {"amount": 250}, "a", session_id="monday")
    approvals.approve(first, by="maria", grant="call")
    second = ask(served, "refund", {"amount": 900, "to": "ada@example.com"}, "b", billing, session_id="tuesday")
    approvals.approve(second, by="omar", grant="call")
    page = console(served, "approver", "/grants")
    newer, older = page.locator("article").all()
    for words in ("amount 900", "<EMAIL_ADDRESS>", "tuesday", "omar, for billing alone", "until it is revoked"):
        expect(newer).to_contain_text(words)
    for words in ("amount 250", "monday", "maria, for agent alone"):
        expect(older).to_contain_text(words)
    assert "ada@" not in page.content()
    expect(older.get_by_role("link")).to_have_attribute("href", f"/requests/{first}")
    older.get_by_text("Revoke…").click()
    assert call(served, "refund", {"amount": 250}, "c", session_id="monday") == "allow"
    older.get_by_role("button", name="Revoke this grant").click()
    expect(page.get_by_role("status")).to_contain_text("was revoked by approver")
    expect(page.locator("article")).to_contain_text(["tuesday"])
    assert call(served, "refund", {"amount": 250}, "d", session_id="monday") == "require_approval"


@on_sqlite
def test_revoking_twice_is_one_success_and_no_link_can_claim_a_revocation(serving):
    served = serving(POLICY)
    approver, grant = Visitor(served, "approver"), Approvals(served.store).grant(by="li", rule="ask", duration=60)
    assert "was revoked" not in approver.read(f"/grants?revoked={grant.id}")
    assert Visitor(served, "auditor").post(f"/grants/{grant.id}/revoke").status_code == 403
    replies = [approver.post(f"/grants/{grant.id}/revoke") for _ in range(2)]
    assert {reply.headers["location"] for reply in replies} == {f"/grants?revoked={grant.id}"}
    assert {approver.post(f"/grants/{name}/revoke").status_code for name in ("none", "%00", "é")} == {404}


def test_grants_are_paged_whole_and_marks_tell_apart_those_that_no_request_explains(serving, jump):
    served = serving(POLICY)
    approvals = Approvals(served.store)
    approvals.grant(by="li", rule="over", duration=1)
    given = [approvals.grant(by="li", tool="refund", args={"n": n % 3}, session_id=str(n // 3)).id for n in range(5)]
    assert approvals.grant(by="omar", tool="refund", args={"n": 0}, session_id="0").id == given[0]
    jump(2)
    found, before = [], (now(), "")
    while before:
        page, before = list_grants(served.store, before, 2)
        found += page
    assert [grant.id for grant in found] == [given[0], *given[:0:-1]]
    assert [(giving.by, giving.is_for_one_key) for giving in found[0].givings] == [("omar", False), ("li", False)]
    assert len({(grant.call_mark, grant.session_mark) for grant in found}) == 5


@on_sqlite
def test_an_erased_request_leaves_none_of_its_values_on_its_grant(serving):
    served = serving(POLICY)
    request = ask(served, "refund", {"name": "Zelda"}, "run", session_id="Zelda's chat", customer=42)
    Approvals(served.store).approve(request, by="maria", grant="call")
    served.evaluate(event("WorkflowCompleted"))
    auditor = Visitor(served, "auditor")
    assert auditor.read("/grants").count("Zelda") == 2
    erase(served.store, Filter(context={"customer": 42}), by="li")
    assert "maria , for one agent" in auditor.read("/grants")
    assert "Zelda" not in auditor.read("/grants") + auditor.read("/history")
