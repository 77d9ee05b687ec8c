"""The history of decisions."""

import random

from playwright.sync_api import expect

from openbox_governance.approvals import Approvals
from openbox_governance.audit import decisions
from openbox_governance.store.by_time import Position
from openbox_governance.store.clock import as_text, now
from tests.browsing import Visitor, links
from tests.console.calls import DAMAGE, POLICY, ask, damage, on_sqlite


@on_sqlite
def test_decisions_are_listed_by_their_own_time_with_every_voter_and_each_outcome(console, serving):
    served = serving(POLICY)
    approvals = Approvals(served.store)
    first, second = ask(served, "pay", {"amount": 600}, "a"), ask(served, "refund", {"to": "ada@example.com"}, "b")
    approvals.reject(second, by="li", reason="Not ours.")
    approvals.approve(first, by="maria")
    approvals.approve(first, by="omar", args={"amount": 150})
    approvals.approve(first, by="li", revision=1)
    page = console(served, "auditor", "/history")
    rows = page.locator("tbody tr")
    expect(rows.locator("td:nth-child(2)")).to_contain_text(
        ["Approved by li", "Edited and approved by omar", "Approved by maria", "Rejected by li"]
    )
    expect(rows.locator(".tag")).to_have_text(["not started"] * 3 + ["rejected"])
    expect(rows.filter(has_text="vote void")).to_contain_text("maria")
    expect(rows.filter(has_text="amount 150")).to_have_count(2)
    expect(rows.last).to_contain_text("<EMAIL_ADDRESS>")
    page.get_by_label("Person").fill(" MARIA ")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    expect(rows.get_by_role("link")).to_have_attribute("href", f"/requests/{first}")
    page.get_by_label("Since").fill("yesterday-ish")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is not a time")
    expect(page.get_by_label("Person")).to_have_value("MARIA")


def test_pages_of_any_filter_hold_each_matching_decision_once_in_order(serving, monkeypatch):
    served, draw, made = serving(POLICY), random.Random(19), []
    waiting = [ask(served, "refund", {"number": number}, f"run {number}") for number in range(14)]
    for request_id in draw.sample(waiting, len(waiting)):
        by, decision = draw.choice(["Maria", "omar"]), draw.choice(["approve", "reject"])
        made.insert(0, (now(), request_id, by, {"approve": "approved", "reject": "rejected"}[decision]))
        getattr(Approvals(served.store), decision)(request_id, by=by)
    monkeypatch.setattr(decisions, "_AT_ONCE", 3)
    for _ in range(12):
        monkeypatch.setattr(decisions, "MOST_SEARCHED", draw.randint(1, 9))
        person, decision = draw.choice(["", "mar", "OMAR", "maria"]), draw.choice([None, "approved", "rejected"])
        since, limit, before, found = draw.choice(made)[0], draw.randint(1, 4), Position(now(), 0), []
        while before:
            wanted = {"person": person, "decision": decision, "since": since}
            page = decisions.list_decisions(served.store, **wanted, before=before, limit=limit)
            found, before = found + [each.request.id for each in page.decisions], page.after
        assert found == [
            request_id
            for at, request_id, by, did in made
            if at >= since and person.lower() in by.lower() and decision in (None, did)
        ]


@on_sqlite
def test_a_search_that_stops_at_its_bound_says_so_and_goes_on(serving, monkeypatch):
    served = serving(POLICY)
    for by in ("maria", "li", "li"):
        Approvals(served.store).approve(ask(served, "refund", {}, f"run {now()}"), by=by)
    auditor = Visitor(served, "auditor")
    assert "No decision matches" in auditor.read(f"/history?until={as_text(now() - 10**9)}")
    monkeypatch.setattr(decisions, "MOST_SEARCHED", 2)
    assert "Older decisions may match too" in auditor.read("/history?person=maria")
    [further] = links(auditor.get("/history?person=maria"), r"/history\?")
    assert "Approved by maria" in auditor.read(further)
    assert {auditor.get(f"/history?{query}").status_code for query in ("after=x", "decision=x", "since=%00")} == {400}


@on_sqlite
def test_a_damaged_record_of_any_kind_takes_no_page_down(serving):
    served = serving(POLICY)
    approvals, approver = Approvals(served.store), Visitor(served, "approver")
    approvals.approve(ask(served, "refund", {"amount": 1}, "sound"), by="omar")
    approvals.approve(ask(served, "refund", {"amount": 2}, "harmed", session_id="s"), by="maria", grant="call")
    for body in DAMAGE:
        for kind in ("tool", "approval"):
            damage(served, f"run_id = 'harmed' AND kind = '{kind}'", body)
            history = approver.read("/history")
            assert "Approved by omar" in history and "amount 1" in history and "amount 2" not in history
            assert "One exact call of refund" in approver.read("/grants")
            assert "ask asked 2" in approver.read("/overview")
            assert "agent Key" in approver.read("/agents")
        # Nor may it stand in the way of a freeze, whose reason is masked by the newest run's policy.
        frozen = approver.post("/agents/freeze", tool="wipe", reason="It is broken.").headers["location"]
        assert approver.post(f"{frozen}/lift", reason="It is mended.").status_code == 303
    damage(served, "run_id = 'harmed'")
    assert "This decision's record cannot be read" in approver.read("/history?person=maria")


@on_sqlite
def test_a_request_with_a_damaged_or_changed_record_says_so_and_the_inbox_shows_the_others(serving):
    served = serving(POLICY)
    approver = Visitor(served, "approver")
    ask(served, "refund", {"amount": 1}, "sound")
    waiting, granted = (ask(served, "refund", {"amount": n}, f"harmed {n}") for n in (2, 3))
    Approvals(served.store).approve(granted, by="maria", grant="call", duration=60)
    for body in ("replace(body, '\"amount\":', '\"amount\":77')", *DAMAGE):
        damage(served, "run_id LIKE 'harmed %' AND kind = 'tool'", body)
        assert "amount 1" in approver.read("/") and "amount 77" not in approver.read("/grants")
        for path in ("/", f"/requests/{waiting}", f"/requests/{granted}"):
            assert "is damaged or was changed" in approver.read(path) and "amount 77" not in approver.read(path)
        assert links(approver.get("/"), f"/approvals/{waiting}") == []
